#include "http/pacer.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/this_coro.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "http/limits.hpp"

namespace cloche::http {

void Pacer::Count(std::size_t bytes) {
  // A system call takes about as long as moving this many bytes.
  constexpr std::size_t kCallCost = 4096;
  spent_ += bytes + kCallCost;
}

bool Pacer::due() const { return spent_ >= kPieceSize; }

Task<> Pacer::Yield() {
  Reset();
  const Executor executor = co_await asio::this_coro::executor;
  co_await asio::post(executor, asio::use_awaitable);
}

}  // namespace cloche::http
