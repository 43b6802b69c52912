#include "launcher/native_builder.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "confine/confine.hpp"
#include "launcher/mounts.hpp"
#include "launcher/process.hpp"
#include "launcher/user_namespace.hpp"
#include "launcher/workshop.hpp"
#include "wire/agent_start.hpp"

namespace cloche::launcher {
namespace {

constexpr unsigned long kNamespaces =
    CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
constexpr std::string_view kHostname = "sandbox";

// Entries of /proc that describe the host, or the other sandboxes' disks.
constexpr std::array kHiddenFiles = {"cmdline", "diskstats",  "interrupts", "kallsyms",  "key-users",
                                     "keys",    "partitions", "swaps",      "timer_list"};
constexpr std::array kHiddenFolders = {"acpi", "bus", "fs", "irq", "scsi"};

std::string UnderRoot(const char* path) { return std::string("/root") + path; }

// The disk holds host ids, since it lives only as long as they do. The image holds guest ids, and is mapped.
void BuildRoot(const Blueprint& plan, const Fd& user_namespace) {
  plan.disks.MountNew(plan.blank_disk, "/disk", plan.host_root_id);
  MakeFolder("/disk/upper", 0755, plan.host_root_id);
  MakeFolder("/disk/work", 0700);
  MakeFolder("/disk/tmp", 01777, plan.host_root_id);
  MakeFolder("/disk/workspace", 0755, plan.host_root_id + confine::kUserId);
  Attach(CopyMount("/image", kReadOnlyFiles, user_namespace.get()), "/lower");
  Mount("overlay", "/root", "overlay", MS_NOSUID | MS_NODEV,
        "lowerdir=/lower,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=off,index=off,metacopy=off,volatile");
  Bind("/disk/tmp", "/root/tmp", kNoDevicesOrSetuid);
  Bind("/disk/workspace", UnderRoot(wire::kWorkspace), kNoDevicesOrSetuid);
  Bind("/disk/workspace", UnderRoot(wire::kWorkspaceAlias), kNoDevicesOrSetuid);
  FurnishRoot();
  const std::string boot_id = ReadFile("/proc/sys/kernel/random/uuid");
  WriteAll(Open("/disk/boot_id", O_WRONLY | O_CREAT).get(), boot_id);
  Sys("set the mode of the boot id", [] { return ::chmod("/disk/boot_id", 0444); });
}

// The mount lasts as long as the descriptor.
Fd OpenReadOnlyView(const std::string& folder) {
  return Open(".", O_RDONLY | O_DIRECTORY, 0, CopyMount(folder, kReadOnlyFiles | MOUNT_ATTR_NOEXEC).get());
}

// Made in the host's user namespace as the sandbox's own id, so that it is counted against nobody else.
Fd MakeInotify(uid_t owner) {
  BecomeKeepingCapabilities(owner);
  return Fd(Sys("create an inotify instance", [] { return ::inotify_init1(IN_CLOEXEC | IN_NONBLOCK); }));
}

void MountProc() {
  Mount("proc", "/root/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC);
  WriteSetting("/root/proc/sys/user/max_user_namespaces", "0");
  WriteSetting("/root/proc/sys/user/max_inotify_instances", "16");
  WriteSetting("/root/proc/sys/user/max_inotify_watches", "16384");
  WriteSetting("/root/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
  Bind("/root/proc/sys", "/root/proc/sys", kReadOnlyFiles);
  Bind("/disk/boot_id", "/root/proc/sys/kernel/random/boot_id", MOUNT_ATTR_RDONLY);
  const auto hide = [](const char* name, const char* cover) {
    const std::string path = std::string("/root/proc/") + name;
    if (::access(path.c_str(), F_OK) == 0) Bind(cover, path, MOUNT_ATTR_RDONLY);
  };
  for (const char* name : kHiddenFiles) hide(name, "/dev/null");
  for (const char* name : kHiddenFolders) hide(name, "/dev/shm");
}

void RaiseLoopback() {
  const Fd socket(Sys("open a socket", [] { return ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); }));
  ifreq loopback{};
  std::string_view("lo").copy(loopback.ifr_name, IFNAMSIZ);
  loopback.ifr_flags = IFF_UP | IFF_RUNNING;
  Sys("bring up the loopback device", [&] { return ::ioctl(socket.get(), SIOCSIFFLAGS, &loopback); });
}

// As the first process of the new namespaces, with privilege in them alone.
void FinishInside() {
  // Mounts inherited from a more privileged namespace cannot become the root, but a bind of them can.
  Mount("/root", "/root", nullptr, MS_BIND | MS_REC);
  MountProc();
  Mount("devpts", "/root/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=64");
  Mount("tmpfs", "/root/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777");
  PivotInto("/root");
  RaiseLoopback();
  Sys("set the host name", [] { return ::sethostname(kHostname.data(), kHostname.size()); });
  Sys("start a session", [] { return ::setsid(); });
  SetGuestProcessLimits();
}

[[noreturn]] void BecomeAgent(const Blueprint& plan, std::vector<int> kept, int report) {
  try {
    FinishInside();
    const std::string filter = ReadFile(wire::kFilterPath);
    if (const char* step = confine::Enter({.uid = 0, .gid = 0, .filter = filter})) ThrowErrno(step);
    DieWith(plan.launcher.get());
    const int null = Open("/dev/null", O_RDWR).Release();
    kept.insert(kept.begin(), {null, null, null});
    const std::size_t work_cgroups = kept.size() - wire::kFirstWorkCgroupFd;
    kept.push_back(report);
    if (!KeepOnly(kept)) ThrowErrno("close descriptors");
    report = static_cast<int>(kept.size()) - 1;
    Sys("mark the report pipe", [&] { return ::fcntl(report, F_SETFD, FD_CLOEXEC); });
    Exec({wire::kAgentPath, std::to_string(work_cgroups)}, {});
  } catch (const std::exception& error) {
    (void)!::write(report, error.what(), std::string_view(error.what()).size());
  }
  ::_exit(1);
}

}  // namespace

std::vector<Fd> BuildSandbox(const Blueprint& plan) {
  plan.cgroups.Create();
  plan.cgroups.SetLimits(plan.limits);
  const std::vector<Fd> work = plan.cgroups.OpenLeaf("work");
  const std::vector<Fd> memory = plan.cgroups.OpenMemoryControls();
  // From here on, all that is built is charged to the sandbox and ends with it.
  if (!confine::JoinCgroups(NumbersOf(plan.cgroups.OpenLeaf("agent")))) ThrowErrno("join the sandbox's cgroups");
  EnterWorkshop(plan.workshop);
  const Fd user_namespace = MakeSandboxNamespace(plan.zygote_namespace, plan.id_block);
  BuildRoot(plan, user_namespace);
  Fd disk = Open("/disk", O_RDONLY | O_DIRECTORY);
  const Fd changes = OpenReadOnlyView("/disk/upper");
  const Fd image = OpenReadOnlyView("/lower");
  const Fd inotify = MakeInotify(plan.host_root_id);
  EnterAsRoot(user_namespace.get());

  // In the order of wire/agent_start.hpp.
  std::vector given{plan.stream.get(),          plan.kernel_door.get(), inotify.get(),
                    plan.checkpoint_door.get(), changes.get(),          image.get()};
  for (const auto* files : {&memory, &work}) std::ranges::copy(NumbersOf(*files), std::back_inserter(given));
  auto [failure, report] = MakePipe();
  Fd agent = Clone(kNamespaces | CLONE_PARENT);
  if (!agent) BecomeAgent(plan, given, report.get());
  report = Fd();
  if (const std::string said = ReadAll(failure.get()); !said.empty()) throw Error(Code::kInternal, said);
  std::vector<Fd> made;
  made.push_back(std::move(agent));
  made.push_back(std::move(disk));
  return made;
}

}  // namespace cloche::launcher
