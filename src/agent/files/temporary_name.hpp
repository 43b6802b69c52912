#pragma once

#include <string>
#include <string_view>

#include "base/random.hpp"

// Names under which the agent prepares a file beside its destination. Watchers are never shown them.
namespace cloche::agent {

inline constexpr std::string_view kTemporaryPrefix = ".cloche-tmp-";
// Renaming such a file is shown as a write to the destination.
inline constexpr std::string_view kReplacementPrefix = ".cloche-tmp-new-";

inline std::string TemporaryName(std::string_view prefix) { return std::string(prefix) + RandomHex(16); }

}  // namespace cloche::agent
