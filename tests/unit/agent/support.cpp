#include "support.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "agent/files/tree.hpp"

namespace cloche::agent {

namespace fs = std::filesystem;

std::optional<Code> CodeOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code();
  }
  return std::nullopt;
}

Scratch::Scratch(const std::string& parent) : path_(fs::canonical(parent) / "agent-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) ThrowErrno("make " + path_);
  fs::permissions(path_, fs::perms(0755));
}

Scratch::~Scratch() { EXPECT_NO_THROW(RemoveTree(path_)); }

void Scratch::Write(const std::string& name, std::string_view content) const {
  fs::create_directories(fs::path(*this / name).parent_path());
  WriteAll(Open(*this / name, O_WRONLY | O_CREAT | O_TRUNC, 0644).get(), content);
}

std::vector<std::string> Scratch::Names() const {
  std::vector<std::string> names;
  for (const auto& item : fs::directory_iterator(path_)) names.push_back(item.path().filename());
  std::ranges::sort(names);
  return names;
}

Peer::Peer() : ends_(MakeSocketPair(SOCK_STREAM)) {}

void Peer::Send(wire::FrameType type, std::uint32_t channel, std::string_view payload) const {
  SendBytes(wire::Encode(type, channel, payload));
}

void Peer::SendBytes(std::string_view bytes) const { WriteAll(ends_.first.get(), bytes); }

wire::Frame Peer::Receive() {
  for (;;) {
    if (auto frame = reader_.Next()) return std::move(*frame);
    if (!Poll(Readable(ends_.first.get()), Clock::now() + std::chrono::seconds(30))) {
      throw Error(Code::kDeadlineExceeded, "no frame came");
    }
    const auto space = reader_.Space();
    reader_.Commit(Sys("read", [&] { return ::read(ends_.first.get(), space.data(), space.size()); }));
  }
}

json::object Peer::ReceiveMessage() {
  std::string text;
  for (;;) {
    const wire::Frame frame = Receive();
    if (frame.type == wire::FrameType::kCredit) continue;
    text += frame.payload;
    if (frame.type != wire::FrameType::kMessagePart) return ParseObject(text, "the frame");
  }
}

}  // namespace cloche::agent
