#pragma once

#include <string>

namespace cloche::confine {

// The default-deny seccomp filter of a sandbox, as BPF for this machine's architecture.
std::string CompileFilter();

}  // namespace cloche::confine
