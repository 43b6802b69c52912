#include "agent/sudo/service.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "agent/core/threads.hpp"
#include "agent/sudo/options.hpp"
#include "agent/system/guest_path.hpp"
#include "base/packet.hpp"
#include "base/text.hpp"

namespace cloche::agent::sudo {
namespace {

constexpr auto kRequestTimeout = std::chrono::seconds(10);
constexpr int kBacklog = 64;

void SendVerdict(int connection, int wait_status, std::string_view complaint = {}) {
  Verdict verdict{.wait_status = wait_status};
  complaint.copy(verdict.complaint.data(), verdict.complaint.size() - 1);
  std::ignore = SendPacket(connection, BytesOf(verdict), {}, MSG_DONTWAIT);
}

void SendRefusal(int connection, const std::exception& error) {
  SendVerdict(connection, W_EXITCODE(1, 0), error.what());
}

[[noreturn]] void Malformed() { throw Error(Code::kInvalidArgument, "the request is malformed"); }

Request ReadRequest(int file) {
  // Only a memory file has seals, and reading one never blocks.
  const off_t size = StatusOf(file).st_size;
  if (::fcntl(file, F_GET_SEALS) < 0 || std::cmp_greater(size, kMostRequestBytes)) Malformed();
  std::string bytes(size, '\0');
  auto request = ::pread(file, bytes.data(), bytes.size(), 0) == size ? Decode(bytes) : std::nullopt;
  if (!request) Malformed();
  return std::move(*request);
}

ucred PeerOf(int connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  Sys("identify the caller", [&] { return ::getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size); });
  return peer;
}

// Those of the caller's variables that the command gets.
StringMap KeptVariables(const Request& request, const Options& options) {
  StringMap kept;
  for (const std::string& variable : request.environment) {
    const std::size_t sign = variable.find('=');
    if (sign == 0 || sign == std::string::npos) continue;
    const std::string name = variable.substr(0, sign);
    if (name == "USER" || name == "LOGNAME" || (name == "HOME" && (options.set_home || options.login))) continue;
    const bool always =
        name == "TERM" || name == "COLORTERM" || name == "LANG" || name == "TZ" || name.starts_with("LC_");
    if (always || options.keep_environment || std::ranges::count(options.kept_variables, name) > 0) {
      kept[name] = variable.substr(sign + 1);
    }
  }
  return kept;
}

std::vector<std::string> CommandFor(const Options& options, const User& user) {
  if (!options.login && !options.shell) return options.command;
  std::vector<std::string> argv{user.shell};
  if (options.login) argv.emplace_back("-l");
  if (!options.command.empty()) argv.insert(argv.end(), {"-c", ShellLine(options.command)});
  return argv;
}

int ForwardSignals(int connection, const Child& child) {
  std::array fds{Readable(connection), Readable(child.ended_fd())};
  while (Poll(fds) && fds[1].revents == 0) {
    unsigned char number = 0;
    if (::recv(connection, &number, 1, MSG_DONTWAIT) == 1) {
      child.SignalGroup(number);
      continue;
    }
    // The client was killed, by a timeout for instance, and the command must not outlive it.
    child.SignalGroup(SIGKILL);
    break;
  }
  return child.AwaitEnding().wait_status;
}

}  // namespace

Service::Service(Guest& guest)
    : guest_(guest), listener_(Sys("make sudo's socket", [] {
        return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
      })) {
  const auto* address = reinterpret_cast<const sockaddr*>(&kAddress);
  Sys("bind sudo's socket", [&] { return ::bind(listener_.get(), address, sizeof kAddress); });
}

void Service::Open() {
  if (open_.exchange(true)) return;
  Sys("listen on sudo's socket", [&] { return ::listen(listener_.get(), kBacklog); });
  guest_.loop.Watch(listener_.get(), [this] { Accept(); });
}

void Service::Accept() {
  const auto connection = std::make_shared<const Fd>(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!*connection) return;
  try {
    StartThread([this, connection, share = quota_.Take()] {
      try {
        SendVerdict(connection->get(), Serve(connection->get()));
      } catch (const std::exception& error) {
        SendRefusal(connection->get(), error);
      }
    });
  } catch (const Error& error) {
    SendRefusal(connection->get(), error);
  }
}

int Service::Serve(int connection) {
  std::shared_ptr<Child> child;
  {
    Poll(Readable(connection), Clock::now() + kRequestTimeout);
    char byte = 0;
    // The agent's copies of the descriptors close at the end of this block, or a pipeline would never see its end.
    const Packet packet = ReceivePacket(connection, WritableBytesOf(byte), MSG_DONTWAIT);
    if (packet.size != 1 || packet.fd_count != kRequestFdCount) Malformed();
    auto launch = LaunchFor(ReadRequest(packet.fds[3].get()), PeerOf(connection).uid);
    if (!launch) return 0;
    launch->fds = {packet.fds[0].get(), packet.fds[1].get(), packet.fds[2].get()};
    try {
      child = guest_.spawner.Start(*launch);
    } catch (const Error& error) {
      if (error.code() != Code::kNotFound) throw;
      throw Error(Code::kNotFound, ValidUtf8(launch->argv.front()) + ": command not found");
    }
  }
  return ForwardSignals(connection, *child);
}

std::optional<Launch> Service::LaunchFor(const Request& request, uid_t caller) const {
  const Options options = ParseOptions(request.arguments);
  if (options.action != Options::Action::kRun) return std::nullopt;
  const Accounts accounts = Accounts::Load();
  const auto uid = options.user.starts_with('#') ? ParseNumber<uid_t>(options.user.substr(1)) : std::nullopt;
  const User user = guest_.settings.Admit(uid ? accounts.UserName(*uid) : options.user, accounts);
  const std::string caller_name = accounts.UserName(caller);

  Launch launch{.argv = CommandFor(options, user),
                .environment = guest_.settings.EnvironmentFor(user),
                .user = user,
                .cwd = AbsolutePath(options.directory, options.login ? user.home : request.cwd),
                .terminal = request.own_terminal};
  Overlay(launch.environment, KeptVariables(request, options));
  Overlay(launch.environment,
          {{"SHELL", user.shell},
           {"SUDO_USER", caller_name},
           {"SUDO_UID", std::to_string(caller)},
           {"SUDO_GID", std::to_string(accounts.Find(caller_name).value_or(User{.gid = caller}).gid)}});
  Overlay(launch.environment, options.assignments);
  return launch;
}

}  // namespace cloche::agent::sudo
