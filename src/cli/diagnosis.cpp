#include "cli/diagnosis.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/installation.hpp"
#include "cli/instance.hpp"
#include "cli/process.hpp"
#include "launcher/cgroup_host.hpp"
#include "launcher/disk.hpp"
#include "launcher/scope.hpp"
#include "launcher/server_process.hpp"

namespace cloche::cli {
namespace {

namespace fs = std::filesystem;
using policy::Config;

void Need(bool met, const std::string& fault) {
  if (!met) throw Error(Code::kFailedPrecondition, fault);
}

// Each returns what it found, or throws the fault.
std::string CheckRoot(const Config& /*config*/) {
  Need(::geteuid() == 0, "not running as root");
  constexpr std::uint64_t kSysAdmin = 1 << 21;
  const std::string status = ReadFile("/proc/self/status");
  const std::uint64_t capabilities = std::stoull(status.substr(status.find("CapEff:") + 7), nullptr, 16);
  Need((capabilities & kSysAdmin) != 0, "root lacks CAP_SYS_ADMIN, as in an unprivileged container");
  Need(ReadFile("/proc/self/uid_map").contains("4294967295"), "this is root of a user namespace, not of the host");
  return "running as root";
}

std::string CheckKernel(const Config& /*config*/) {
  utsname system{};
  ::uname(&system);
  const auto parts = Split(system.release, '.');
  const std::pair version(std::stoi(std::string(parts.at(0))), std::stoi(std::string(parts.at(1))));
  std::string found = fmt::format("Linux {} on {}", system.release, system.machine);
  Need(version >= std::pair(5, 19), found + " has no idmapped overlays");
  Need(ReadFile("/proc/self/status").contains("Seccomp_filters:"), found + " has no seccomp filters");
  return found;
}

std::string CheckUserNamespaces(const Config& /*config*/) {
  const std::string limit(Trim(ReadFileIfPresent("/proc/sys/user/max_user_namespaces").value_or("0")));
  Need(limit != "0", "user namespaces are turned off");
  return "up to " + limit;
}

std::string CheckCgroups(const Config& config) {
  const auto own = launcher::OwnCgroups();
  Need(!own.empty(), "no cgroup file system is mounted");
  if (launcher::IsShared(own)) {
    Need(launcher::SystemdIsRunning(),
         own[0].path.string() + " is shared with other processes, and there is no systemd");
    return "v2, in a scope that systemd delegates";
  }
  launcher::RequireControllers(own, config.waive);
  return own[0].v2 ? "v2" : "v1";
}

std::string CheckLandlock(const Config& config) {
  const int version = launcher::LandlockVersion();
  Need(version > 0 || config.waive.contains("landlock"), "the kernel has no Landlock to confine the server");
  return version > 0 ? fmt::format("version {}", version) : "waived";
}

// Its module is loaded on first use, so being installed is enough.
bool KernelOffers(std::string_view table, std::string_view entry, std::string_view module) {
  utsname system{};
  ::uname(&system);
  const auto modules = ReadFileIfPresent(fmt::format("/lib/modules/{}/modules.dep", system.release));
  return ReadFile(std::string(table)).contains(entry) || modules.value_or("").contains(fmt::format("/{}.ko", module));
}

std::string CheckFileSystems(const Config& /*config*/) {
  Need(KernelOffers("/proc/filesystems", "\toverlay\n", "overlay"), "the kernel has no overlayfs");
  Need(KernelOffers("/proc/filesystems", "\text4\n", "ext4"), "the kernel has no ext4");
  Need(KernelOffers("/proc/misc", "loop-control", "loop"), "the kernel has no loop devices");
  return "overlayfs, ext4 and loop devices";
}

std::string CheckMkfs(const Config& /*config*/) {
  Need(!launcher::FindMkfs().empty(), "mkfs.ext4 is missing");
  return launcher::FindMkfs();
}

std::string CheckMemory(const Config& config) {
  const std::int64_t free_mb = launcher::AvailableMemory(launcher::OwnCgroups()) >> 20;
  std::string found = fmt::format("{} MB available, with {} MB in reserve", free_mb, config.memory_reserve_mb);
  Need(free_mb >= config.memory_reserve_mb, found);
  return found;
}

std::string CheckDataDir(const Config& config) {
  fs::path folder = fs::absolute(config.data_dir);
  while (!fs::exists(folder)) folder = folder.parent_path();
  Open(folder, O_TMPFILE | O_RDWR, 0600);
  const auto free_mb = static_cast<std::int64_t>(fs::space(folder).available >> 20);
  std::string found =
      fmt::format("{}: {} MB free, with {} MB in reserve", config.data_dir, free_mb, config.disk_reserve_mb);
  Need(free_mb >= config.disk_reserve_mb, found);
  return found;
}

std::string CheckImageBuilt(const Config& config) {
  CheckImage(ImageFolder(config));
  return ImageFolder(config);
}

std::string CheckSandbox(const Config& config) {
  const TemporaryInstance instance(config);
  Client client({instance.url(), instance.api_key()});
  const json::object created =
      ParseObject(client.Send(client.Control("POST", "/v2/sandboxes", {{"templateID", "base"}})).body, "the reply");
  const Sandbox sandbox(client, Fields(created));
  constexpr const char* kConfined =
      R"(test $UID = 1000 && test ! -w /usr && test $(grep -cE '^(CapEff:\s0+|NoNewPrivs:\s1|Seccomp:\s2)$' /proc/self/status) = 3)";
  Need(RunProcess(sandbox, {.argv = {"/bin/bash", "-c", kConfined}, .timeout_ms = 60'000}).status == 0,
       "a command in the sandbox was not confined");
  return "one started, and its command was confined";
}

struct Check {
  const char* name;
  std::string (*run)(const Config&);
  const char* fix;
};

constexpr auto kHostChecks = std::to_array<Check>({
    {"root", CheckRoot, "Use sudo. A container must be privileged, with no user namespace of its own."},
    {"kernel", CheckKernel, "Boot a distribution's kernel, 5.19 or later."},
    {"user namespaces", CheckUserNamespaces, "sudo sysctl user.max_user_namespaces=65536"},
    {"cgroups", CheckCgroups,
     "Start Cloche as root, alone in a writable cgroup that has the cpu, memory and pids controllers.\n"
     "In a systemd service, set Delegate=yes. In a container, make Cloche its only process."},
    {"landlock", CheckLandlock, "Add landlock to the lsm= boot option, or set waive = [\"landlock\"] under [server]."},
    {"file systems", CheckFileSystems, "On the host: sudo modprobe -a overlay ext4 loop"},
    {"e2fsprogs", CheckMkfs, "sudo apt-get install e2fsprogs"},
    {"memory", CheckMemory, "Free some memory, or lower memory_reserve_mb under [server]."},
    {"data directory", CheckDataDir,
     "As root, give a --data-dir on ext4, XFS or btrfs with room, or lower disk_reserve_mb under [server]."},
    {"image", CheckImageBuilt, "Run scripts/setup, or as root images/build with the same --image-dir."},
});
constexpr Check kSandboxCheck{
    "sandbox", CheckSandbox,
    "If a mount failed, give an --image-dir on ext4, XFS or btrfs (in a container, a volume).\n"
    "If a step was not permitted, look for a security module's denial in dmesg."};

Finding Perform(const Check& check, const Config& config) {
  try {
    return {check.name, true, check.run(config)};
  } catch (const std::exception& error) {
    return {check.name, false, error.what(), check.fix};
  }
}

}  // namespace

std::vector<Finding> Diagnose(const Config& config) {
  std::vector<Finding> findings;
  for (const Check& check : kHostChecks) findings.push_back(Perform(check, config));
  if (std::ranges::all_of(findings, &Finding::ok)) findings.push_back(Perform(kSandboxCheck, config));
  return findings;
}

}  // namespace cloche::cli
