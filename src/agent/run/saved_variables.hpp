#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "agent/core/page_pipe.hpp"
#include "base/fd.hpp"
#include "wire/json.hpp"

namespace cloche::agent {

struct LeftOut {
  std::string name;
  std::string reason;
};

// The field `left_out` of a kernel's message, cut down to size.
std::vector<LeftOut> LeftOutIn(const Fields& message);

// What a kernel wrote of its variables. Only another kernel can make sense of the bytes.
struct SavedVariables {
  std::shared_ptr<Fd> file;
  std::int64_t offset = 0;
  std::int64_t length = 0;
  std::vector<LeftOut> left_out;
  // Whether generators that the user did not seed get new seeds when it is loaded.
  bool reseed = false;

  void CopyTo(const ByteSink& sink) const;
};

// An unnamed file on the sandbox's disk, for variables that there is no room for in memory.
class SpillFile {
 public:
  SpillFile();

  void Append(const PagePipe& pages);
  [[nodiscard]] SavedVariables Finish(std::vector<LeftOut> left_out) const;

 private:
  std::shared_ptr<Fd> file_;
  std::int64_t length_ = 0;
  std::int64_t flushed_ = 0;
};

}  // namespace cloche::agent
