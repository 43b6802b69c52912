#pragma once

#include "api/call.hpp"

namespace cloche::api {

inline constexpr std::size_t kLargestPage = 100;

// When it was made, and its id: a place in the order that stays good whichever others come and go.
using Place = std::pair<Time, std::string>;

struct Listed {
  Place place;
  std::function<json::object()> describe;
};

// Replies with the page that `order`, `limit` and `nextToken` ask for. Everything is described before it returns.
Task<> ReplyPage(Call& call, std::vector<Listed> items, std::size_t default_limit = kLargestPage);

}  // namespace cloche::api
