#pragma once

#include <deque>

#include "sandbox/host.hpp"
#include "sandbox/record.hpp"

namespace cloche::sandbox {

// Sandboxes that no client has touched, each with its Python kernel ready.
class Pool {
 public:
  Pool(Host& host, policy::Options options, std::size_t size)
      : host_(host), options_(std::move(options)), size_(size) {}

  // Never returns.
  Task<> KeepFull();
  // Why the server is not ready; empty once the pool has filled, or the host has no room for it.
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }

  // Nothing if it is empty, or if these options cannot be applied to a running sandbox.
  std::optional<Guest> Take(const policy::Options& wanted);
  [[nodiscard]] wire::Limits limits() const { return LimitsOf(options_); }

 private:
  Task<> AddOne();
  void DropDead();

  Host& host_;
  policy::Options options_;
  std::size_t size_;
  std::deque<Guest> ready_;
  std::string obstacle_ = "the server is warming up";
  Signal changed_;
};

}  // namespace cloche::sandbox
