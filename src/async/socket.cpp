#include "async/socket.hpp"

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace cloche {

struct Socket::Descriptor : asio::posix::stream_descriptor {
  using asio::posix::stream_descriptor::stream_descriptor;

  Task<> Await(wait_type state) {
    boost::system::error_code left_to_the_next_call;
    co_await async_wait(state, asio::redirect_error(asio::use_awaitable, left_to_the_next_call));
  }
};

Socket::Socket(const Executor& executor, Fd fd) : descriptor_(std::make_unique<Descriptor>(executor, fd.get())) {
  fd.Release();
  descriptor_->non_blocking(true);
}

Socket::~Socket() = default;

int Socket::fd() { return descriptor_->native_handle(); }

Task<std::size_t> Socket::ReadSome(std::span<char> into) {
  boost::system::error_code ended;
  co_return co_await descriptor_->async_read_some(asio::buffer(into.data(), into.size()),
                                                  asio::redirect_error(asio::use_awaitable, ended));
}

Task<> Socket::AwaitReadable() { return descriptor_->Await(Descriptor::wait_read); }

Task<> Socket::AwaitWritable() { return descriptor_->Await(Descriptor::wait_write); }

void Socket::Close() {
  if (descriptor_->is_open()) ::close(descriptor_->release());
}

}  // namespace cloche
