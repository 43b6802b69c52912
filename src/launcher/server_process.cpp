#include "launcher/server_process.hpp"

#include <grp.h>
#include <linux/landlock.h>
#include <sched.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>

#include "base/error.hpp"
#include "launcher/mounts.hpp"
#include "launcher/process.hpp"

namespace cloche::launcher {
namespace {

// The server's id may differ from one start to the next. What is in the folder is the server's to write, so it is
// handed over without following or descending into anything.
void HandOver(const Path& records, uid_t id) {
  for (const auto& entry : std::filesystem::directory_iterator(records)) {
    Sys("hand " + entry.path().string() + " to the server", [&] { return ::lchown(entry.path().c_str(), id, id); });
  }
  Sys("hand " + records.string() + " to the server", [&] { return ::chown(records.c_str(), id, id); });
}

void ChangeRoot(const Settings& settings, uid_t id) {
  Sys("create the server's namespaces", [] { return ::unshare(CLONE_NEWNS | CLONE_NEWIPC); });
  Mount("none", "/", nullptr, MS_REC | MS_PRIVATE);
  if (settings.records_dir.empty()) {
    Mount("tmpfs", settings.disk_dir, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
          "size=64m,mode=0700,uid=" + std::to_string(id));
    PivotInto(settings.disk_dir);
    return;
  }
  HandOver(settings.records_dir, id);
  Bind(settings.records_dir, settings.records_dir, kNoDevicesOrSetuid | MOUNT_ATTR_NOEXEC);
  PivotInto(settings.records_dir);
}

void AllowOnlyPlainFiles() {
  constexpr __u64 kEverything = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1;
  const landlock_ruleset_attr handled{.handled_access_fs = kEverything};
  const Fd rules(static_cast<int>(Sys("create a Landlock rule set", [&] {
    return ::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled.handled_access_fs, 0);
  })));
  const Fd root = Open("/", O_PATH);
  const landlock_path_beneath_attr allowed{LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE |
                                               LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |
                                               LANDLOCK_ACCESS_FS_REMOVE_FILE,
                                           root.get()};
  Sys("add a Landlock rule",
      [&] { return ::syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH, &allowed, 0); });
  Sys("apply Landlock", [&] { return ::syscall(SYS_landlock_restrict_self, rules.get(), 0); });
}

void Confine(const Settings& settings, uid_t id) {
  ChangeRoot(settings, id);
  // Without the operator's terminal, it cannot type into it.
  Sys("start a session", [] { return ::setsid(); });
  ::umask(077);
  Sys("drop groups", [] { return ::setgroups(0, nullptr); });
  Sys("change group", [&] { return ::setresgid(id, id, id); });
  Sys("change user", [&] { return ::setresuid(id, id, id); });
  if (::setuid(0) == 0) throw Error(Code::kInternal, "the server kept its privileges");
  Sys("set no_new_privs", [] { return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); });
  Sys("name the server", [] { return ::prctl(PR_SET_NAME, "cloche-server", 0, 0, 0); });
  if (LandlockVersion() > 0) AllowOnlyPlainFiles();
}

}  // namespace

int LandlockVersion() {
  return static_cast<int>(
      std::max(0L, ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION)));
}

ServerProcess StartServer(const Settings& settings, uid_t id, const Fd& listener, const ServerMain& main) {
  if (LandlockVersion() == 0 && !settings.waivers.contains("landlock")) {
    throw Error(Code::kFailedPrecondition,
                "this kernel has no Landlock to confine the server. Add landlock to the lsm= boot option, or set "
                "waive = [\"landlock\"] under [server]");
  }
  auto [ours, theirs] = MakeSocketPair(SOCK_SEQPACKET);
  // The launcher never waits long for a server that has stopped reading.
  const timeval patience{.tv_sec = 10};
  Sys("set a socket's timeout",
      [&] { return ::setsockopt(ours.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience); });
  const Fd launcher = OpenProcess(::getpid());
  // A real fork, since the server will start threads.
  const pid_t pid = Sys("start the server", [] { return ::fork(); });
  if (pid != 0) return {OpenProcess(pid), std::move(ours)};
  try {
    const Fd null = Open("/dev/null", O_RDWR);
    const Fd log = WriteOnlyStderr();
    Confine(settings, id);
    DieWith(launcher.get());
    std::array kept{null.get(), null.get(), log.get(), theirs.get(), listener.get()};
    if (!KeepOnly(kept)) ThrowErrno("close descriptors");
    main(Fd(3), Fd(4));
  } catch (const std::exception& error) {
    spdlog::error("the server stopped: {}", error.what());
  }
  ::_exit(1);
}

}  // namespace cloche::launcher
