#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What `sudo` and the agent say to each other, on a SOCK_SEQPACKET socket. The client sends one byte with its three
// standard descriptors and a memory file that holds the request; then a byte for each signal to pass on. The agent
// sends one Verdict.
namespace cloche::agent::sudo {

inline constexpr std::size_t kMostRequestBytes = 4 << 20;
inline constexpr std::size_t kRequestFdCount = 4;

// In the abstract namespace, which belongs to the sandbox's network namespace.
inline constexpr sockaddr_un kAddress{.sun_family = AF_UNIX, .sun_path = "\0cloche-sudo"};

struct Request {
  std::string cwd;
  // Descriptor 0 is a new terminal, which the command is to control.
  bool own_terminal = false;
  // Without sudo's own name.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;

  bool operator==(const Request&) const = default;
};

struct Verdict {
  int wait_status = 0;
  // Empty unless the command was refused.
  std::array<char, 508> complaint{};
};

// Arguments need not be UTF-8, so this is no JSON: each string ends with a NUL.
std::string Encode(const Request& request);
std::optional<Request> Decode(std::string_view bytes);

}  // namespace cloche::agent::sudo
