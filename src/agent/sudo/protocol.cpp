#include "agent/sudo/protocol.hpp"

#include "base/text.hpp"

namespace cloche::agent::sudo {

std::string Encode(const Request& request) {
  std::string bytes;
  const auto add = [&](std::string_view text) { bytes.append(text).push_back('\0'); };
  add(request.cwd);
  add(request.own_terminal ? "1" : "0");
  add(std::to_string(request.arguments.size()));
  for (const std::string& argument : request.arguments) add(argument);
  for (const std::string& variable : request.environment) add(variable);
  return bytes;
}

std::optional<Request> Decode(std::string_view bytes) {
  constexpr std::size_t kLeadingStrings = 3;
  constexpr std::size_t kMostStrings = 200'000;
  std::vector<std::string> strings;
  while (!bytes.empty()) {
    const std::size_t end = bytes.find('\0');
    if (end == std::string_view::npos || strings.size() == kMostStrings) return std::nullopt;
    strings.emplace_back(bytes.substr(0, end));
    bytes.remove_prefix(end + 1);
  }
  if (strings.size() < kLeadingStrings) return std::nullopt;
  const auto count = ParseNumber<std::uint32_t>(strings[2]);
  if (!count || *count > strings.size() - kLeadingStrings) return std::nullopt;
  const auto first = strings.begin() + kLeadingStrings;
  return Request{.cwd = strings[0],
                 .own_terminal = strings[1] == "1",
                 .arguments = {first, first + *count},
                 .environment = {first + *count, strings.end()}};
}

}  // namespace cloche::agent::sudo
