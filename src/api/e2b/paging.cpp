#include "api/e2b/paging.hpp"

#include "base/text.hpp"

namespace cloche::api {
namespace {

std::string TokenFor(const Place& place) {
  return std::to_string(place.first.time_since_epoch().count()) + "." + place.second;
}

Place ReadToken(std::string_view token) {
  const auto parts = Split(token, '.');
  const auto time = parts.size() == 2 && IsId(parts[1]) ? ParseNumber<std::int64_t>(parts[0]) : std::nullopt;
  if (!time) throw Error(Code::kInvalidArgument, "'nextToken' must be the X-Next-Token of the page before");
  return {Time(std::chrono::milliseconds(*time)), std::string(parts[1])};
}

}  // namespace

Task<> ReplyPage(Call& call, std::vector<Listed> items, std::size_t default_limit) {
  const std::string_view order = call.request.Query("order").value_or("desc");
  if (order != "asc" && order != "desc") throw Error(Code::kInvalidArgument, "'order' must be asc or desc");
  const auto precedes = [&](const Place& one, const Place& other) {
    return order == "asc" ? one < other : one > other;
  };
  if (const auto token = call.request.Query("nextToken"); token && !token->empty()) {
    const Place last = ReadToken(*token);
    std::erase_if(items, [&](const Listed& item) { return !precedes(last, item.place); });
  }
  std::ranges::sort(items, precedes, &Listed::place);
  const auto asked = QueryNumber(call, "limit", 1, kLargestPage);
  const std::size_t limit = asked ? static_cast<std::size_t>(*asked) : default_limit;
  http::Pairs headers;
  if (items.size() > limit) {
    items.resize(limit);
    headers.emplace_back("X-Next-Token", TokenFor(items.back().place));
  }
  json::array page;
  for (const Listed& item : items) page.push_back(item.describe());
  return ReplyJson(call, 200, Serialize(page), std::move(headers));
}

}  // namespace cloche::api
