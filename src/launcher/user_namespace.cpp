#include "launcher/user_namespace.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>

#include "base/error.hpp"
#include "launcher/process.hpp"

namespace cloche::launcher {
namespace {

// A new namespace needs a process in it while its maps are written from the namespace above.
std::vector<Fd> CreateAndMap(const std::string& map) {
  // Otherwise the holder's files in /proc would belong to the host's root.
  Sys("become dumpable", [] { return ::prctl(PR_SET_DUMPABLE, 1, 0, 0, 0); });
  auto [hold, release] = MakePipe();
  pid_t holder = 0;
  if (!Clone(CLONE_NEWUSER, &holder)) {
    release = Fd();
    char never = 0;
    ::_exit(static_cast<int>(::read(hold.get(), &never, 1)));
  }
  const std::string folder = fmt::format("/proc/{}/", holder);
  WriteSetting(folder + "uid_map", map);
  WriteSetting(folder + "gid_map", map);
  std::vector<Fd> made;
  made.push_back(Open(folder + "ns/user", O_RDONLY));
  release = Fd();
  ::waitpid(holder, nullptr, 0);
  return made;
}

}  // namespace

Fd MakeZygoteNamespace(const IdLease& lease) {
  Job job([&](int&) {
    // What sandboxes use is also counted against their namespaces' creator, which therefore must not be root.
    BecomeKeepingCapabilities(lease.zygote_id());
    return CreateAndMap(fmt::format("0 {} 1\n{} {} {}\n", lease.zygote_id(), kIdsPerBlock, lease.HostId(1),
                                    lease.sandboxes() * kIdsPerBlock));
  });
  return std::move(job.Finish().at(0));
}

Fd MakeSandboxNamespace(const Fd& zygote_namespace, std::uint32_t block) {
  Job job([&](int& report_socket) {
    // This process is about to be open to the zygote's user, so it keeps nothing of the launcher's.
    std::array kept{zygote_namespace.get(), report_socket};
    if (!KeepOnly(kept)) ThrowErrno("close descriptors");
    report_socket = 1;
    EnterAsRoot(0);
    return CreateAndMap(fmt::format("0 {} {}\n", block * kIdsPerBlock, kIdsPerBlock));
  });
  return std::move(job.Finish().at(0));
}

void EnterAsRoot(int user_namespace) {
  Sys("enter a user namespace", [&] { return ::setns(user_namespace, CLONE_NEWUSER); });
  BecomeKeepingCapabilities(0);
}

}  // namespace cloche::launcher
