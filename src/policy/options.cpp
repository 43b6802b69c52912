#include "policy/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/launch.hpp"

namespace cloche::policy {
namespace {

using wire::kLeastLimits;
using wire::kMostLimits;

[[noreturn]] void Refuse(std::string_view name, std::string_view wanted, std::string_view value) {
  throw Error(Code::kInvalidArgument, fmt::format("the option '{}' must be {}, not {}", name, wanted, Quoted(value)));
}

template <auto kField>
std::string Show(const Options& options) {
  return fmt::format("{}", options.*kField);
}

template <auto kField, std::int64_t kLeast, std::int64_t kMost>
constexpr OptionInfo Whole(std::string_view name, std::string_view help) {
  const auto set = [](Options& options, std::string_view option, std::string_view value) {
    const auto number = ParseNumber<std::int64_t>(value);
    if (!number || *number < kLeast || *number > kMost) {
      Refuse(option, fmt::format("a whole number from {} to {}", kLeast, kMost), value);
    }
    options.*kField = *number;
  };
  return {name, help, false, set, Show<kField>};
}

// The bounds are in thousandths.
template <auto kField, std::int64_t kLeast, std::int64_t kMost>
constexpr OptionInfo Fraction(std::string_view name, std::string_view help) {
  const auto set = [](Options& options, std::string_view option, std::string_view value) {
    constexpr double kLow = kLeast / 1000.0;
    constexpr double kHigh = kMost / 1000.0;
    const double number = ParseNumber<double>(value).value_or(-1);
    const bool in_range = number >= kLow && number <= kHigh;
    if (!in_range) Refuse(option, fmt::format("a number from {} to {}", kLow, kHigh), value);
    options.*kField = number;
  };
  return {name, help, false, set, Show<kField>};
}

template <auto kField>
constexpr OptionInfo Switch(std::string_view name, std::string_view help) {
  const auto set = [](Options& options, std::string_view option, std::string_view value) {
    const std::string word = Lower(value);
    if (word != "true" && word != "false") Refuse(option, "true or false", value);
    options.*kField = word == "true";
  };
  return {name, help, true, set, Show<kField>};
}

// An option of which this release has one value.
template <const std::string_view& kValue>
constexpr OptionInfo Only(std::string_view name, std::string_view help) {
  const auto set = [](Options&, std::string_view option, std::string_view value) {
    if (value != kValue) Refuse(option, fmt::format("'{}' (no other is implemented)", kValue), value);
  };
  return {name, help, false, set, [](const Options&) { return std::string(kValue); }};
}

constexpr std::string_view kNative = "native";
constexpr std::string_view kNone = "none";

void SetOnTimeout(Options& options, std::string_view name, std::string_view value) {
  if (value != "kill" && value != "hibernate") Refuse(name, "kill or hibernate", value);
  options.hibernate_on_timeout = value == "hibernate";
}

std::string ShowOnTimeout(const Options& options) { return options.hibernate_on_timeout ? "hibernate" : "kill"; }

constexpr std::array kOptions{
    Fraction<&Options::cpus, kLeastLimits.millicpus, kMostLimits.millicpus>("cpus", "CPUs that it may use"),
    Whole<&Options::memory_mb, kLeastLimits.memory_mb, kMostLimits.memory_mb>("memory_mb", "Memory limit, in MB"),
    Whole<&Options::pids, kLeastLimits.pids, kMostLimits.pids>("pids", "Most processes and threads"),
    Whole<&Options::disk_mb, kLeastLimits.disk_mb, kMostLimits.disk_mb>("disk_mb", "Size of its disk, in MB"),
    Fraction<&Options::run_timeout_s, 10, static_cast<std::int64_t>(kLongestRunS) * 1000>(
        "run_timeout_s", "Seconds that a run may take"),
    Whole<&Options::output_kb, 1, 65536>("output_kb", "Output kept from a cell, in KB"),
    Switch<&Options::root>("root", "Allow the user root, and sudo"),
    Switch<&Options::public_ports>("public_ports", "Let its ports be reached without the traffic token"),
    Switch<&Options::warm_start>("warm_start", "Fork kernels from the zygote"),
    Only<kNative>("tier", "Isolation: native"),
    Only<kNone>("network", "Network access: none"),
    OptionInfo{"on_timeout", "At the end of its lifetime: kill or hibernate", false, SetOnTimeout, ShowOnTimeout},
    Fraction<&Options::idle_s, 0, 86'400'000>("idle_s", "Idle seconds before it hibernates; 0 is never"),
    Fraction<&Options::retain_days, 0, 36'500'000>("retain_days",
                                                   "Days that it is kept, paused or hibernated; 0 is for ever"),
    Switch<&Options::any_image>("any_image", "Restore on the server's image, even at the cost of the variables"),
};

}  // namespace

std::span<const OptionInfo> AllOptions() { return kOptions; }

void SetOption(Options& options, std::string_view name, std::string_view value) {
  const auto* option = std::ranges::find(kOptions, name, &OptionInfo::name);
  if (option == kOptions.end()) {
    std::string known;
    for (const OptionInfo& other : kOptions) known.append(known.empty() ? "" : ", ").append(other.name);
    throw Error(Code::kInvalidArgument, fmt::format("there is no option {}; the options are {}", Quoted(name), known));
  }
  option->set(options, name, Trim(value));
}

StringMap DescribeOptions(const Options& options) {
  StringMap texts;
  for (const OptionInfo& option : kOptions) texts.emplace(option.name, option.get(options));
  return texts;
}

}  // namespace cloche::policy
