#pragma once

namespace cloche::launcher {

bool SystemdIsRunning();

// On cgroup v2, a cgroup that other processes share cannot hold limits. If that is so here and systemd is running,
// moves this process into a delegated scope, which systemd removes once it is empty.
void LeaveSharedCgroup();

}  // namespace cloche::launcher
