#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/error.hpp"

namespace cloche::agent {

// A bound on how many of something there are at once.
class Quota {
 public:
  // Counts until its last copy is gone.
  using Share = std::shared_ptr<void>;

  // `what` is a plural.
  Quota(int limit, const char* what) : limit_(limit), what_(what) {}

  [[nodiscard]] Share Take() {
    const int earlier = used_++;
    Share share(this, [](Quota* quota) { --quota->used_; });
    if (earlier < limit_) return share;
    throw Error(Code::kResourceExhausted,
                "the sandbox already has " + std::to_string(limit_) + " " + what_ + ", which is the limit");
  }

 private:
  int limit_;
  const char* what_;
  std::atomic<int> used_ = 0;
};

}  // namespace cloche::agent
