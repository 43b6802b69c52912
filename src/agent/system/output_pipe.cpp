#include "agent/system/output_pipe.hpp"

#include "base/error.hpp"

namespace cloche::agent {

std::string_view OutputPipe::State::Read(std::span<char> buffer) {
  if (ended) return {};
  const ssize_t size = ::read(fd.get(), buffer.data(), buffer.size());
  if (size > 0) return {buffer.data(), static_cast<std::size_t>(size)};
  // A terminal that all have closed gives EIO.
  ended = size == 0 || (errno != EAGAIN && errno != EINTR);
  return {};
}

bool OutputPipe::State::Discard() {
  ReadBuffer buffer(kReadSize);
  return Read(buffer.space()).size() == kReadSize;
}

OutputPipe::OutputPipe(Loop& loop, Fd fd) : loop_(loop) {
  MakeNonBlocking(fd.get());
  state_->fd = std::move(fd);
}

OutputPipe::~OutputPipe() {
  if (state_) Release();
}

void OutputPipe::Claim() {
  const std::scoped_lock lock(state_->mutex);
  if (std::exchange(state_->claimed, true)) return;
  loop_.Unwatch(state_->fd.get());
  for (int reads = 0; reads < kReadsToEmpty && state_->Discard();) ++reads;
}

void OutputPipe::Release() noexcept {
  const std::scoped_lock lock(state_->mutex);
  if (!std::exchange(state_->claimed, false) || state_->ended) return;
  try {
    loop_.Watch(state_->fd.get(), [&loop = loop_, state = state_] {
      const std::scoped_lock discarding(state->mutex);
      if (state->claimed) return;
      state->Discard();
      if (state->ended) loop.Unwatch(state->fd.get());
    });
  } catch (const std::exception&) {
    // With no room to watch it, its writers just wait.
  }
}

std::string_view OutputPipe::Read(std::span<char> buffer) { return state_->Read(buffer); }

}  // namespace cloche::agent
