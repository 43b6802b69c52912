#include "api/e2b/byte_range.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace cloche::api {

std::optional<ByteRange> ParseRange(std::string_view header, std::int64_t size) {
  constexpr std::string_view kUnit = "bytes=";
  const std::size_t dash = header.find('-');
  if (!header.starts_with(kUnit) || dash == std::string_view::npos) return std::nullopt;
  const std::string_view from = Trim(header.substr(kUnit.size(), dash - kUnit.size()));
  const std::string_view to = Trim(header.substr(dash + 1));
  const auto first = ParseNumber<std::int64_t>(from);
  const auto last = ParseNumber<std::int64_t>(to);
  if (from.empty() && last && *last >= 0) return ByteRange{size - std::min(*last, size), std::min(*last, size)};
  if (!first || (!to.empty() && (!last || *last < *first))) return std::nullopt;
  if (*first >= size) return ByteRange{};
  return ByteRange{*first, std::min(last.value_or(size), size - 1) - *first + 1};
}

}  // namespace cloche::api
