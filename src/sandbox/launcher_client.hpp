#pragma once

#include <map>
#include <optional>

#include "async/socket.hpp"
#include "wire/launch.hpp"

namespace cloche::sandbox {

// The server's side of its socket to the launcher.
class LauncherClient {
 public:
  struct Answer {
    wire::LaunchReply reply;
    Fd stream;
  };

  LauncherClient(const Executor& executor, Fd socket) : socket_(executor, std::move(socket)) {}

  // Returns when the launcher has gone.
  Task<> ReadAnswers();
  // Throws the launcher's refusal.
  Task<Answer> Ask(wire::LaunchOp op, std::string_view id = "", wire::Limits limits = {});
  // `file` goes with the request, unless it is -1.
  Task<Answer> Ask(wire::LaunchRequest request, int file);

 private:
  struct Question {
    std::optional<Answer> answer;
    Signal answered;
  };

  Socket socket_;
  std::uint64_t last_serial_ = 0;
  std::map<std::uint64_t, Question> questions_;
};

}  // namespace cloche::sandbox
