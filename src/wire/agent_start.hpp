#pragma once

// What an agent finds when it starts. Its one argument is the number of work cgroup descriptors.
namespace cloche::wire {

inline constexpr const char* kRuntimeDir = "/opt/cloche";
inline constexpr const char* kAgentPath = "/opt/cloche/agent";
inline constexpr const char* kFilterPath = "/opt/cloche/seccomp.bpf";
inline constexpr const char* kEnvironmentPath = "/etc/cloche/environment";
inline constexpr const char* kWorkspace = "/home/user";
inline constexpr const char* kWorkspaceAlias = "/mnt/data";

// Descriptors 0 to 2 are /dev/null.
// The stream to the server.
inline constexpr int kStreamFd = 3;
// The kernel door, a SOCK_SEQPACKET socket with SO_PASSCRED. A kernel forked from the zygote sends one byte and the
// agent's ends of its stdout, stderr and control socket, in that order.
inline constexpr int kKernelDoorFd = 4;
// A non-blocking inotify instance that counts against this sandbox alone. Those made inside a sandbox count against
// one small allowance that all sandboxes share, so the agent makes none.
inline constexpr int kInotifyFd = 5;
// From here on: confine::Plan::cgroups for every process that the agent starts.
inline constexpr int kFirstWorkCgroupFd = 6;

}  // namespace cloche::wire
