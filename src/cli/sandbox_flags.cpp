#include "cli/sandbox_flags.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"
#include "policy/options.hpp"

namespace cloche::cli {

void SandboxFlags::AddTo(Command& command, const std::string& lifetime_help) {
  AddEnvironmentFlag(command, environment);
  command.Integer("--timeout", lifetime_s, 1, kLongestLifetimeS, lifetime_help);
  const std::string prefix(policy::kOptionPrefix);
  const auto set_profile = [this, prefix](const std::string& name) { metadata[prefix + "profile"] = name; };
  command.Option("--profile", "NAME", set_profile, "The profile that gives the defaults of the options below");
  for (const policy::OptionInfo& option : policy::AllOptions()) {
    const auto set = [this, prefix, name = std::string(option.name)](const std::string& value) {
      policy::Options checked;
      policy::SetOption(checked, name, value);
      metadata[prefix + name] = value;
    };
    std::string flag(option.name);
    std::ranges::replace(flag, '_', '-');
    if (option.is_switch) {
      command.Switch(flag, [set](bool on) { set(on ? "true" : "false"); }, std::string(option.help));
    } else {
      command.Option("--" + flag, "VALUE", set, std::string(option.help));
    }
  }
}

Call SandboxFlags::Request(const Client& client) const {
  return client.Control("POST", "/v2/sandboxes",
                        {{"templateID", snapshot.value_or("code-interpreter-v1")},
                         {"timeout", lifetime_s.value_or(kDefaultLifetimeS)},
                         {"metadata", ToJson(metadata)},
                         {"envVars", ToJson(environment)}});
}

void AddEnvironmentFlag(Command& command, StringMap& environment) {
  const auto add = [&environment](const std::string& setting) {
    const std::size_t equals = setting.find('=');
    const std::string name = setting.substr(0, equals);
    const char* const value = equals == std::string::npos ? std::getenv(name.c_str()) : &setting[equals + 1];
    if (name.empty() || value == nullptr) {
      throw Error(Code::kInvalidArgument,
                  "--env takes NAME=value, or the name of a variable that is set, not " + Quoted(name));
    }
    environment[name] = value;
  };
  command.Repeatable("-e,--env", "NAME=VALUE", add, "An environment variable");
}

}  // namespace cloche::cli
