#include "launcher/disk.hpp"

#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "launcher/mounts.hpp"
#include "launcher/process.hpp"

namespace cloche::launcher {
namespace {

constexpr std::size_t kBlockSize = 4096;
// For the sandbox's root alone. The files of a full disk can need a few more blocks when the agent restores them.
constexpr double kReservedBytes = 4 << 20;
constexpr std::size_t kMostTemplates = 16;

void Format(const Fd& file, std::int64_t size) {
  const double reserved_percent = std::min(5.0, 100.0 * kReservedBytes / static_cast<double>(size));
  const Path mkfs = FindMkfs();
  if (mkfs.empty()) throw Error(Code::kFailedPrecondition, "mkfs.ext4 is missing: install e2fsprogs");
  auto [complaints, output] = MakePipe();
  // No journal and few superblocks: the disk never outlives a crash, and each block here is copied at every start.
  const pid_t child = StartProgram({mkfs, "-q", "-F", "-T", "default", "-b", "4096", "-i", "8192", "-m",
                                    std::to_string(reserved_percent), "-O", "^has_journal,^resize_inode,sparse_super2",
                                    "-E", "lazy_itable_init=1,num_backup_sb=0,nodiscard", "/proc/self/fd/0"},
                                   {file.get(), output.get(), output.get()});
  output = Fd();
  const std::string said = ReadAll(complaints.get());
  int status = 0;
  Sys("wait for mkfs.ext4", [&] { return ::waitpid(child, &status, 0); });
  if (status != 0) throw Error(Code::kInternal, "mkfs.ext4 failed: " + std::string(Trim(said)));
}

DiskTemplate MakeTemplate(std::int64_t size) {
  const Fd file(Sys("make a blank disk", [] { return ::memfd_create("blank-disk", MFD_CLOEXEC); }));
  Sys("size a blank disk", [&] { return ::ftruncate(file.get(), size); });
  Format(file, size);
  DiskTemplate blank{.size = size};
  std::string block(kBlockSize, '\0');
  std::string* extent = nullptr;
  off_t extent_end = -1;
  for (off_t at = 0; (at = ::lseek(file.get(), at, SEEK_DATA)) >= 0; at += kBlockSize) {
    Sys("read a blank disk", [&] { return ::pread(file.get(), block.data(), kBlockSize, at); });
    if (block.find_first_not_of('\0') == std::string::npos) continue;
    if (at != extent_end) extent = &blank.extents[at];
    extent->append(block);
    extent_end = at + static_cast<off_t>(kBlockSize);
  }
  return blank;
}

}  // namespace

Path FindMkfs() {
  for (const char* path : {"/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4", "/usr/bin/mkfs.ext4"}) {
    if (::access(path, X_OK) == 0) return path;
  }
  return {};
}

Disks::Disks(const Path& folder)
    : folder_(Open(folder, O_RDONLY | O_DIRECTORY)), block_devices_(Open("/sys/block", O_PATH | O_DIRECTORY)) {}

const DiskTemplate& Disks::TemplateFor(std::int64_t megabytes) {
  if (const auto found = templates_.find(megabytes); found != templates_.end()) return found->second;
  if (templates_.size() >= kMostTemplates) templates_.clear();
  return templates_.emplace(megabytes, MakeTemplate(megabytes << 20)).first->second;
}

Fd Disks::NewFile(std::int64_t size) const {
  Fd file(Sys("create a disk in the data directory",
              [&] { return ::openat(folder_.get(), ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600); }));
  Sys("size a disk", [&] { return ::ftruncate(file.get(), size); });
  return file;
}

std::pair<Fd, std::string> Disks::AttachLoop(const Fd& file) const {
  const Fd control = Open("/loop/control", O_RDWR);
  loop_config config{.fd = static_cast<__u32>(file.get()), .info = {.lo_flags = LO_FLAGS_AUTOCLEAR}};
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const int index = Sys("find a free loop device", [&] { return ::ioctl(control.get(), LOOP_CTL_GET_FREE); });
    const std::string name = "loop" + std::to_string(index);
    // The node is made here, since a container's /dev does not get new ones.
    const std::string numbers = ReadFile(name + "/dev", block_devices_.get());
    const auto pair = Split(Trim(numbers), ':');
    const dev_t device =
        makedev(ParseNumber<unsigned>(pair.at(0)).value_or(0), ParseNumber<unsigned>(pair.at(1)).value_or(0));
    const std::string node = "/loop/" + name;
    if (::mknod(node.c_str(), S_IFBLK | 0600, device) != 0 && errno != EEXIST) ThrowErrno("create " + node);
    Fd loop(::open(node.c_str(), O_RDWR | O_CLOEXEC));
    if (loop && ::ioctl(loop.get(), LOOP_CONFIGURE, &config) == 0) return {std::move(loop), node};
    // Another process took the device first, or is still letting go of it.
    if (errno != EBUSY && errno != ENXIO) ThrowErrno("set up " + name);
  }
  throw Error(Code::kUnavailable, "no loop device is free");
}

void Disks::MountNew(const DiskTemplate& blank, const std::string& target, uid_t root_id) const {
  const Fd file = NewFile(blank.size);
  for (const auto& [offset, bytes] : blank.extents) {
    Sys("seek in a disk", [&] { return ::lseek(file.get(), offset, SEEK_SET); });
    WriteAll(file.get(), bytes, "write a disk");
  }
  const auto [loop, node] = AttachLoop(file);
  // `discard` gives the space of deleted files back to the host; `nobarrier` keeps fsync from reaching it.
  Mount(node, target, "ext4", MS_NOSUID | MS_NODEV | MS_NOATIME,
        "noinit_itable,no_prefetch_block_bitmaps,discard,nobarrier,noauto_da_alloc,errors=remount-ro,resuid=" +
            std::to_string(root_id));
}

std::int64_t Disks::FreeBytes() const {
  struct statvfs state{};
  Sys("measure the data directory", [&] { return ::fstatvfs(folder_.get(), &state); });
  return static_cast<std::int64_t>(state.f_bavail * state.f_frsize);
}

void ReadDiskUsage(const Fd& disk, wire::Usage& usage) {
  struct statvfs state{};
  if (::fstatvfs(disk.get(), &state) != 0) return;
  usage.disk_total_bytes = static_cast<std::int64_t>(state.f_blocks * state.f_frsize);
  usage.disk_used_bytes = static_cast<std::int64_t>((state.f_blocks - state.f_bfree) * state.f_frsize);
}

void AbandonDisk(const Fd& disk) noexcept {
  // A shutdown is noted in the kernel's log, so small disks are simply unmounted.
  constexpr std::int64_t kWorthIt = 32 << 20;
  constexpr unsigned long kShutDown = _IOR('X', 125, __u32);
  constexpr __u32 kWithoutFlushing = 2;
  wire::Usage usage;
  ReadDiskUsage(disk, usage);
  if (usage.disk_used_bytes > kWorthIt) ::ioctl(disk.get(), kShutDown, &kWithoutFlushing);
}

}  // namespace cloche::launcher
