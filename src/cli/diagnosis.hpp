#pragma once

#include <string>
#include <vector>

#include "policy/config.hpp"

namespace cloche::cli {

struct Finding {
  std::string name;
  bool ok = false;
  std::string detail;
  std::string fix;
};

// Checks each thing that Cloche needs of the host and then, if all is well, starts a sandbox.
std::vector<Finding> Diagnose(const policy::Config& config);

}  // namespace cloche::cli
