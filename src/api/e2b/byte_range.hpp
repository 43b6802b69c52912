#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace cloche::api {

struct ByteRange {
  std::int64_t offset = 0;
  // 0 if the range lies outside the file.
  std::int64_t length = 0;

  bool operator==(const ByteRange&) const = default;
};

// Nothing for a Range header that is to be ignored: one that is malformed, or asks for several ranges.
std::optional<ByteRange> ParseRange(std::string_view header, std::int64_t size);

}  // namespace cloche::api
