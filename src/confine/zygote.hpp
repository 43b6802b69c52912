#pragma once

#include <cstddef>

// What the launcher and a zygote say to each other. The zygote sends one byte when it is ready. Each request is one
// byte and these descriptors; there is no reply, since the new kernel announces itself to its agent.
namespace cloche::confine {

inline constexpr int kZygoteSocketFd = 3;

inline constexpr std::size_t kAgentPidfdIndex = 0;
inline constexpr std::size_t kKernelDoorIndex = 1;
inline constexpr std::size_t kFirstCgroupIndex = 2;

}  // namespace cloche::confine
