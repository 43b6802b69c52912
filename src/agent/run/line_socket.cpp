#include "agent/run/line_socket.hpp"

#include <sys/socket.h>

#include "agent/system/output_pipe.hpp"
#include "base/error.hpp"

namespace cloche::agent {

void LineSocket::Send(std::string line) {
  line += '\n';
  outgoing_ = outgoing_.empty() ? std::move(line) : outgoing_ + line;
  Write();
}

void LineSocket::Write() {
  if (outgoing_.empty()) return;
  const ssize_t sent =
      ::send(socket_.get(), &outgoing_[written_], outgoing_.size() - written_, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0 && errno == EAGAIN) return;
  written_ = sent < 0 ? outgoing_.size() : written_ + sent;
  if (written_ < outgoing_.size()) return;
  std::string().swap(outgoing_);
  written_ = 0;
}

pollfd LineSocket::Interest() const {
  return {.fd = ended_ ? -1 : socket_.get(), .events = static_cast<short>(POLLIN | (outgoing_.empty() ? 0 : POLLOUT))};
}

bool LineSocket::Transfer() {
  Write();
  ReadBuffer buffer(OutputPipe::kReadSize);
  const ssize_t size = ::recv(socket_.get(), buffer.space().data(), buffer.space().size(), MSG_DONTWAIT);
  if (size > 0) incoming_.append(buffer.space().data(), size);
  ended_ = size == 0 || (size < 0 && errno != EAGAIN);
  return size > 0;
}

std::optional<std::string> LineSocket::NextLine() {
  const std::size_t end = incoming_.find('\n', searched_);
  searched_ = std::min(end, incoming_.size());
  if (searched_ > kLongestLine) throw Error(Code::kTooLarge, "it sent a line of more than 16 MiB");
  if (end == std::string::npos) return std::nullopt;
  // The line takes the buffer with it, so that an idle kernel holds none.
  std::string line = incoming_.substr(end + 1);
  line.swap(incoming_);
  line.resize(end);
  searched_ = 0;
  return line;
}

}  // namespace cloche::agent
