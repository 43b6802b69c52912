#include "agent/core/frame_writer.hpp"

#include <sys/uio.h>

#include <array>
#include <cerrno>

#include "agent/core/wait.hpp"

namespace cloche::agent {
namespace {

iovec PieceOf(std::string_view bytes) { return {.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()}; }

bool WritePieces(int fd, std::span<iovec> pieces) {
  while (!pieces.empty()) {
    const ssize_t result = ::writev(fd, pieces.data(), static_cast<int>(pieces.size()));
    if (result < 0) {
      if (errno != EAGAIN && errno != EINTR) return false;
      Poll(Writable(fd));
      continue;
    }
    auto written = static_cast<std::size_t>(result);
    for (; !pieces.empty() && written >= pieces.front().iov_len; pieces = pieces.subspan(1)) {
      written -= pieces.front().iov_len;
    }
    if (pieces.empty()) break;
    pieces.front().iov_base = static_cast<char*>(pieces.front().iov_base) + written;
    pieces.front().iov_len -= written;
  }
  return true;
}

}  // namespace

std::vector<FrameView> FramesOf(wire::FrameType type, std::string_view payload) {
  std::vector<FrameView> frames;
  const auto earlier = type == wire::FrameType::kMessage ? wire::FrameType::kMessagePart : type;
  for (; payload.size() > wire::kMaxPayload; payload.remove_prefix(wire::kMaxPayload)) {
    frames.push_back({earlier, payload.substr(0, wire::kMaxPayload)});
  }
  frames.push_back({type, payload});
  return frames;
}

bool FrameWriter::Write(std::uint32_t channel, std::span<const FrameView> frames, std::atomic<bool>& closed) {
  std::array<std::array<char, wire::kHeaderSize>, kMostFrames> headers{};
  std::array<iovec, 3 * kMostFrames> pieces{};
  for (std::size_t index = 0; index < frames.size(); ++index) {
    headers[index] = wire::EncodeHeader(frames[index].type, channel, frames[index].payload.size());
    pieces[3 * index] = PieceOf({headers[index].data(), wire::kHeaderSize});
    pieces[(3 * index) + 1] = PieceOf(frames[index].payload);
    pieces[(3 * index) + 2] = PieceOf({&wire::kTrailer, 1});
  }
  const std::scoped_lock lock(mutex_);
  if (closed) return false;
  if (frames.back().type == wire::FrameType::kClose) closed = true;
  return WritePieces(stream_, std::span(pieces).first(3 * frames.size()));
}

bool FrameWriter::Write(std::uint32_t channel, const PagePipe& pages, const std::atomic<bool>& closed) {
  const auto header = wire::EncodeHeader(wire::FrameType::kData, channel, pages.size());
  std::array before{PieceOf({header.data(), header.size()})};
  std::array after{PieceOf({&wire::kTrailer, 1})};
  const std::scoped_lock lock(mutex_);
  if (closed || !WritePieces(stream_, before)) return false;
  for (std::size_t left = pages.size(); left > 0;) {
    const ssize_t sent = ::splice(pages.fd(), nullptr, stream_, nullptr, left, 0);
    if (sent > 0) {
      left -= sent;
    } else if (sent < 0 && (errno == EAGAIN || errno == EINTR)) {
      Poll(Writable(stream_));
    } else {
      // Zeros void the frame, and leave the stream fit for the other channels.
      const std::string padding(left + 1, '\0');
      std::array rest{PieceOf(padding)};
      WritePieces(stream_, rest);
      return false;
    }
  }
  return WritePieces(stream_, after);
}

void FrameWriter::Write(std::uint32_t channel, std::span<const FrameView> frames) {
  std::atomic<bool> closed = false;
  Write(channel, frames, closed);
}

}  // namespace cloche::agent
