#include "policy/config.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"

namespace cloche::policy {
namespace {

constexpr std::uintmax_t kLargestFile = 1 << 20;

struct TextKey {
  std::string_view name;
  std::string Config::* field;
};

struct NumberKey {
  std::string_view name;
  std::int64_t Config::* field;
  std::int64_t least;
  std::int64_t most;
};

constexpr auto kTextKeys = std::to_array<TextKey>({{"listen", &Config::listen},
                                                   {"data_dir", &Config::data_dir},
                                                   {"image_dir", &Config::image_dir},
                                                   {"image", &Config::image},
                                                   {"profile", &Config::profile},
                                                   {"domain", &Config::domain},
                                                   {"tls_cert", &Config::tls_cert},
                                                   {"tls_key", &Config::tls_key}});
constexpr auto kNumberKeys = std::to_array<NumberKey>({{"max_sandboxes", &Config::max_sandboxes, 1, kMostSandboxes},
                                                       {"pool_size", &Config::pool_size, 0, kLargestPool},
                                                       {"memory_reserve_mb", &Config::memory_reserve_mb, 0, 1LL << 40},
                                                       {"disk_reserve_mb", &Config::disk_reserve_mb, 0, 1LL << 40}});
constexpr auto kGuards = std::to_array<std::string_view>({"cpu", "memory", "swap", "pids", "landlock"});

[[noreturn]] void Refuse(const std::string& fault) { throw Error(Code::kInvalidArgument, fault); }

class Reader {
 public:
  Config Read(const toml::table& document) {
    ForEach(document, "", [&](std::string_view key, const toml::node& value) {
      if (key == "server") {
        ForEach(value, key, [&](std::string_view name, const toml::node& setting) { SetServerKey(name, setting); });
      } else if (key == "profiles") {
        ForEach(value, key, [&](std::string_view name, const toml::node& profile) { ReadProfile(name, profile); });
      } else {
        Refuse(fmt::format("{} is not known here; settings go under [server] or [profiles.NAME]", Quoted(key)));
      }
    });
    return config_;
  }

  [[nodiscard]] unsigned line() const { return line_; }

 private:
  void ForEach(const toml::node& node, std::string_view name, const auto& visit) {
    if (!node.is_table()) Refuse(Quoted(name) + " must be a table");
    for (const auto& [key, value] : *node.as_table()) {
      line_ = key.source().begin.line;
      visit(key.str(), value);
    }
  }

  void SetServerKey(std::string_view name, const toml::node& value) {
    if (const auto* text = std::ranges::find(kTextKeys, name, &TextKey::name); text != kTextKeys.end()) {
      if (!value.is_string()) Refuse(Quoted(name) + " must be a string");
      const std::string& given = value.as_string()->get();
      if (given.empty() && !(Config().*text->field).empty()) Refuse(Quoted(name) + " must not be empty");
      if (given.starts_with('~')) Refuse(Quoted(name) + " must be written out: ~ is not expanded");
      config_.*text->field = given;
    } else if (const auto* key = std::ranges::find(kNumberKeys, name, &NumberKey::name); key != kNumberKeys.end()) {
      const std::int64_t number = value.is_number()
                                      ? value.value_or(std::int64_t{-1})
                                      : ParseNumber<std::int64_t>(Trim(value.value_or(std::string()))).value_or(-1);
      if (number < key->least || number > key->most) {
        Refuse(fmt::format("'{}' must be a whole number from {} to {}", name, key->least, key->most));
      }
      config_.*key->field = number;
    } else if (name == "waive") {
      ReadWaivers(value);
    } else {
      Refuse("[server] has no key " + Quoted(name));
    }
  }

  void ReadWaivers(const toml::node& value) {
    const std::string wanted = fmt::format("'waive' must be a list of these: {}", fmt::join(kGuards, ", "));
    if (!value.is_array()) Refuse(wanted);
    for (const toml::node& item : *value.as_array()) {
      const std::string guard = item.value_or(std::string());
      if (std::ranges::count(kGuards, guard) == 0) Refuse(wanted);
      config_.waive.insert(guard);
    }
  }

  void ReadProfile(std::string_view profile, const toml::node& table) {
    Options& options = config_.profiles[std::string(profile)];
    options.profile = profile;
    ForEach(table, profile, [&](std::string_view name, const toml::node& value) {
      value.visit([&]<typename Node>(const Node& scalar) {
        if constexpr (toml::is_string<Node> || toml::is_number<Node> || toml::is_boolean<Node>) {
          SetOption(options, name, fmt::format("{}", scalar.get()));
        } else {
          Refuse(Quoted(name) + " must be a number, a string, true or false");
        }
      });
    });
  }

  Config config_;
  unsigned line_ = 0;
};

// Windows PowerShell and Notepad's "Unicode" save this. Anything else is returned as it is.
std::string FromUtf16(std::string_view bytes) {
  const bool little = bytes.starts_with("\xFF\xFE");
  if (!little && !bytes.starts_with("\xFE\xFF")) return std::string(bytes);
  const auto unit = [&](std::size_t at) -> char32_t {
    return static_cast<unsigned char>(bytes[at + (little ? 1 : 0)]) << 8 |
           static_cast<unsigned char>(bytes[at + (little ? 0 : 1)]);
  };
  std::string text;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
    char32_t letter = unit(at);
    if (letter >= 0xD800 && letter < 0xDC00 && at + 3 < bytes.size()) {
      at += 2;
      letter = 0x10000 + ((letter & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    int following =
        static_cast<int>(letter >= 0x80) + static_cast<int>(letter >= 0x800) + static_cast<int>(letter >= 0x10000);
    text.push_back(static_cast<char>((following == 0 ? 0 : 0xFF80U >> following) | letter >> (6 * following)));
    while (following-- > 0) text.push_back(static_cast<char>(0x80 | (letter >> (6 * following) & 0x3F)));
  }
  return text;
}

}  // namespace

Profiles BuiltInProfiles() {
  return {{"default", {}}, {"e2b", {.profile = "e2b", .root = true, .public_ports = true}}};
}

Config LoadConfig(const std::string& path) {
  if (path.empty()) return {};
  std::error_code no_size;
  if (std::filesystem::is_directory(path, no_size)) Refuse(path + " is a folder, not a configuration file");
  if (const auto size = std::filesystem::file_size(path, no_size); !no_size && size > kLargestFile) {
    Refuse(path + " is over 1 MiB, the limit for a configuration file");
  }
  return ParseConfig(ReadFile(path), path);
}

Config ParseConfig(std::string_view text, const std::string& source_name) {
  Reader reader;
  try {
    return reader.Read(toml::parse(FromUtf16(text)));
  } catch (const toml::parse_error& error) {
    Refuse(fmt::format("{}, line {}: {}", source_name, error.source().begin.line, error.description()));
  } catch (const Error& error) {
    Refuse(fmt::format("{}, line {}: {}", source_name, reader.line(), error.what()));
  }
}

Options ResolveOptions(const Config& config, const StringMap& metadata, const Options* inherited) {
  const auto chosen = metadata.find("cloche.profile");
  const std::string& name = chosen == metadata.end() ? config.profile : chosen->second;
  const auto profile = config.profiles.find(name);
  if (profile == config.profiles.end()) Refuse("the option 'profile' names no profile of this server: " + Quoted(name));
  Options options = inherited != nullptr && chosen == metadata.end() ? *inherited : profile->second;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kOptionPrefix) && key != "cloche.profile") {
      SetOption(options, std::string_view(key).substr(kOptionPrefix.size()), value);
    }
  }
  return options;
}

}  // namespace cloche::policy
