#include "http/lookahead.hpp"

namespace cloche::http {

std::string_view Lookahead::Take(std::size_t count) {
  const std::string_view taken = bytes_.substr(0, count);
  bytes_.remove_prefix(taken.size());
  return taken;
}

Task<bool> Lookahead::More() {
  if (bytes_.empty()) {
    in_joined_ = false;
    bytes_ = co_await source_->Read();
    co_return !bytes_.empty();
  }
  if (in_joined_) {
    joined_.erase(0, joined_.size() - bytes_.size());
  } else {
    joined_.assign(bytes_);
  }
  in_joined_ = true;
  bytes_ = joined_;
  const std::string_view piece = co_await source_->Read();
  bytes_ = joined_.append(piece);
  co_return !piece.empty();
}

Task<std::string_view> Lookahead::Read() {
  if (bytes_.empty()) co_await More();
  co_return Take(bytes_.size());
}

void Lookahead::Shrink() {
  if (!bytes_.empty()) return;
  bytes_ = {};
  std::string().swap(joined_);
}

}  // namespace cloche::http
