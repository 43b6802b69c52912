#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/fd.hpp"
#include "launcher/settings.hpp"
#include "wire/launch.hpp"

// A sandbox's disk is ext4 in a sparse file that has no name, on a loop device that frees itself. When the last
// process of the sandbox ends, the kernel removes all three.
namespace cloche::launcher {

// Empty if e2fsprogs is not installed.
Path FindMkfs();

// The blocks of an empty file system that are not zero.
struct DiskTemplate {
  std::int64_t size = 0;
  std::map<off_t, std::string> extents;
};

class Disks {
 public:
  explicit Disks(const Path& folder);

  // Formats a size the first time that it is asked for.
  const DiskTemplate& TemplateFor(std::int64_t megabytes);
  // In the workshop: mounts a new disk.
  void MountNew(const DiskTemplate& blank, const std::string& target, uid_t root_id) const;
  [[nodiscard]] std::int64_t FreeBytes() const;

 private:
  [[nodiscard]] Fd NewFile(std::int64_t size) const;
  [[nodiscard]] std::pair<Fd, std::string> AttachLoop(const Fd& file) const;

  Fd folder_;
  Fd block_devices_;
  std::map<std::int64_t, DiskTemplate> templates_;
};

void ReadDiskUsage(const Fd& disk, wire::Usage& usage);
// Spares the unmount from writing out a large amount of data that nobody will read.
void AbandonDisk(const Fd& disk) noexcept;

}  // namespace cloche::launcher
