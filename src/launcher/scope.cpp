#include "launcher/scope.hpp"

#include <sys/wait.h>

#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "launcher/cgroup_host.hpp"
#include "launcher/process.hpp"

namespace cloche::launcher {

bool SystemdIsRunning() { return ::access("/run/systemd/system", F_OK) == 0; }

void LeaveSharedCgroup() {
  if (!IsShared(OwnCgroups()) || !SystemdIsRunning()) return;
  // A placeholder makes the scope, says where it is, and holds it open until this process has joined.
  auto [input, hold] = MakePipe();
  auto [report, output] = MakePipe();
  const pid_t placeholder =
      StartProgram({"/usr/bin/systemd-run", "--scope", "--quiet", "--collect", "--description=Cloche",
                    "--property=Delegate=yes", "--property=TasksMax=infinity", "/bin/cat", "/proc/self/cgroup", "-"},
                   {input.get(), output.get(), STDERR_FILENO});
  output = Fd();
  std::array<char, 4096> membership{};
  const auto size =
      Sys("read from systemd-run", [&] { return ::read(report.get(), membership.data(), membership.size()); });
  const auto scopes = LocateCgroups(ReadFile("/proc/self/mountinfo"), std::string_view(membership.data(), size));
  for (const Cgroup& scope : scopes) {
    if (scope.v2) WriteSetting(scope.path / "cgroup.procs", "0");
  }
  hold = Fd();
  // There is nothing to wait for if this process was started with SIGCHLD ignored.
  TEMP_FAILURE_RETRY(::waitpid(placeholder, nullptr, 0));
}

}  // namespace cloche::launcher
