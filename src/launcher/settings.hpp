#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>

namespace cloche::launcher {

using Path = std::filesystem::path;
// The names of guards that the operator allows the host to lack.
using Waivers = std::set<std::string>;

// Every path that the launcher uses comes from here, and so from the operator.
struct Settings {
  // The folder of the image that new sandboxes get. Its name is the image's id.
  Path image;
  // Where other images, which checkpoints may pin, are looked for besides next to that one.
  Path image_dir;
  Path runtime_dir;
  // Sandboxes' disks are files without a name in this folder's file system.
  Path disk_dir;
  // The server's whole file system. Empty for a server that keeps nothing.
  Path records_dir;
  std::uint32_t capacity = 1;
  bool zygote = true;
  std::int64_t memory_reserve_mb = 0;
  std::int64_t disk_reserve_mb = 0;
  Waivers waivers;
};

}  // namespace cloche::launcher
