#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "wire/json.hpp"

namespace cloche::policy {

// Metadata keys with this prefix are options.
inline constexpr std::string_view kOptionPrefix = "cloche.";
inline constexpr double kLongestRunS = 24 * 3600;

// What a profile, and then a request, decides about a sandbox.
struct Options {
  std::string profile = "default";
  double cpus = 2;
  std::int64_t memory_mb = 4096;
  std::int64_t pids = 512;
  std::int64_t disk_mb = 8192;
  double run_timeout_s = 300;
  std::int64_t output_kb = 16384;
  bool root = false;
  bool public_ports = false;
  bool warm_start = true;
  bool hibernate_on_timeout = false;
  double idle_s = 1200;
  double retain_days = 7;
  bool any_image = false;
};

struct OptionInfo {
  // As a key of a profile. The flag has hyphens for its underscores.
  std::string_view name;
  std::string_view help;
  bool is_switch;
  void (*set)(Options& options, std::string_view name, std::string_view value);
  std::string (*get)(const Options& options);
};

// Every option but `profile`, which chooses the defaults of the rest.
std::span<const OptionInfo> AllOptions();

// Throws an Error that names the option and the cause.
void SetOption(Options& options, std::string_view name, std::string_view value);
// Each option as the text that SetOption takes.
StringMap DescribeOptions(const Options& options);

}  // namespace cloche::policy
