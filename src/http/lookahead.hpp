#pragma once

#include <string>
#include <string_view>

#include "http/exchange.hpp"

namespace cloche::http {

// What a source has given and a parser has not yet taken. It copies only what straddles two pieces.
// Views stay valid until the next call that waits.
class Lookahead final : public Source {
 public:
  // `start` must outlive this; it is read before the source.
  explicit Lookahead(Source& source, std::string_view start = {}) : source_(&source), bytes_(start) {}

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  // At most `count` bytes.
  std::string_view Take(std::size_t count);
  // Adds the source's next piece. False at its end.
  Task<bool> More();
  Task<std::string_view> Read() override;
  // Frees memory, if everything has been taken.
  void Shrink();

 private:
  Source* source_;
  std::string_view bytes_;
  std::string joined_;
  bool in_joined_ = false;
};

}  // namespace cloche::http
