#pragma once

#include <string>

#include "cli/local_folder.hpp"
#include "cli/sandbox.hpp"

namespace cloche::cli {

// The files that a program creates or changes in the workspace.
class RunOutputs {
 public:
  // Takes note of the workspace as it is now.
  explicit RunOutputs(const Sandbox& sandbox);

  // Says what it saved. Returns whether that was everything.
  [[nodiscard]] bool FetchTo(const LocalFolder& folder) const;

 private:
  const Sandbox* sandbox_;
  StringMap versions_;
};

}  // namespace cloche::cli
