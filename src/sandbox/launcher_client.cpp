#include "sandbox/launcher_client.hpp"

#include "base/packet.hpp"

namespace cloche::sandbox {

Task<> LauncherClient::ReadAnswers() {
  for (;;) {
    wire::LaunchReply reply;
    Packet packet = ReceivePacket(socket_.fd(), WritableBytesOf(reply));
    if (packet.size < 0 && errno == EAGAIN) {
      co_await socket_.AwaitReadable();
      continue;
    }
    if (packet.size != sizeof reply) co_return;
    const auto question = questions_.find(reply.serial);
    if (question == questions_.end()) continue;
    question->second.answer.emplace(reply, std::move(packet.fds[0]));
    question->second.answered.Notify();
  }
}

Task<LauncherClient::Answer> LauncherClient::Ask(wire::LaunchOp op, std::string_view id, wire::Limits limits) {
  return Ask({.op = op, .id = wire::FixedId(id), .limits = limits}, -1);
}

Task<LauncherClient::Answer> LauncherClient::Ask(wire::LaunchRequest request, int file) {
  request.serial = ++last_serial_;
  while (!SendPacket(socket_.fd(), BytesOf(request), std::span(&file, file < 0 ? 0 : 1))) {
    if (errno != EAGAIN) ThrowErrno("ask the launcher");
    co_await socket_.AwaitWritable();
  }
  // The launcher answers everything, if only to say that it took too long.
  Question& question = questions_[request.serial];
  while (!question.answer) co_await question.answered.Wait();
  Answer answer = std::move(*question.answer);
  questions_.erase(request.serial);
  if (answer.reply.failed) throw Error(answer.reply.code, std::string(answer.reply.message.view()));
  co_return answer;
}

}  // namespace cloche::sandbox
