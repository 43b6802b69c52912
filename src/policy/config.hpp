#pragma once

#include <map>
#include <set>
#include <string>

#include "policy/options.hpp"

namespace cloche::policy {

inline constexpr std::int64_t kMostSandboxes = 8000;
inline constexpr std::int64_t kLargestPool = 1000;

using Profiles = std::map<std::string, Options>;

Profiles BuiltInProfiles();

// The operator's settings; docs/configuration.md describes each.
struct Config {
  std::string listen = "127.0.0.1:7700";
  std::string data_dir = "/var/lib/cloche";
  std::string image_dir = "/var/cache/cloche/images";
  // A built image's folder, used in place of the default image.
  std::string image;
  std::string profile = "default";
  std::string domain;
  std::string tls_cert;
  std::string tls_key;
  std::int64_t max_sandboxes = 1024;
  std::int64_t pool_size = 4;
  std::int64_t memory_reserve_mb = 512;
  std::int64_t disk_reserve_mb = 1024;
  std::set<std::string> waive;
  Profiles profiles = BuiltInProfiles();
};

// The defaults for an empty path. Throws an Error that gives the line of a fault.
Config LoadConfig(const std::string& path);
Config ParseConfig(std::string_view text, const std::string& source_name);

// The options of a new sandbox: its profile's, then those in its metadata. If the metadata names no profile,
// `inherited` stands in for the server's.
Options ResolveOptions(const Config& config, const StringMap& metadata, const Options* inherited = nullptr);

}  // namespace cloche::policy
