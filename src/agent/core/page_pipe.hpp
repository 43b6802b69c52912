#pragma once

#include <fcntl.h>

#include <functional>

#include "base/fd.hpp"
#include "wire/frame.hpp"

namespace cloche::agent {

// Holds a frame's payload as references to the source's pages, so that it reaches the stream without being copied.
class PagePipe {
 public:
  PagePipe() {
    std::tie(reader_, writer_) = MakePipe();
    // A smaller pipe only means smaller frames.
    ::fcntl(writer_.get(), F_SETPIPE_SZ, wire::kMaxPayload);
  }

  // Like pread, or like a read that does not block if `offset` is null. What it took must be sent before the next call.
  ssize_t Take(int source, off64_t* offset, std::size_t most) {
    const ssize_t size =
        ::splice(source, offset, writer_.get(), nullptr, std::min(most, wire::kMaxPayload), SPLICE_F_NONBLOCK);
    size_ = std::max<ssize_t>(size, 0);
    return size;
  }

  [[nodiscard]] int fd() const { return reader_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  Fd reader_;
  Fd writer_;
  std::size_t size_ = 0;
};

using ByteSink = std::function<void(std::string_view)>;
using PageSink = std::function<void(const PagePipe&)>;

}  // namespace cloche::agent
