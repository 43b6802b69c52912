#pragma once

#include "agent/run/kernel.hpp"
#include "agent/system/guest.hpp"

namespace cloche::agent {

// Where kernels come from: the zygote, by way of the server and the kernel door, or a cold start.
class KernelSource {
 public:
  // `program` takes the language as its argument.
  KernelSource(Guest& guest, int door, std::string program)
      : guest_(guest), door_(door), program_(std::move(program)) {}

  // Null if the server could not fork one, or it did not arrive.
  std::shared_ptr<Kernel> Fork(Channel& channel);
  std::shared_ptr<Kernel> StartCold(const std::string& language, const User& user, const std::string& cwd);

 private:
  std::shared_ptr<Kernel> Admit(bool& arrived);

  Guest& guest_;
  int door_;
  std::string program_;
  std::atomic<int> callers_ = 0;
};

}  // namespace cloche::agent
