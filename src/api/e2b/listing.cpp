#include "api/e2b/listing.hpp"

#include "api/e2b/describe.hpp"
#include "base/text.hpp"
#include "http/body.hpp"

namespace cloche::api {
namespace {

constexpr std::int64_t kLargestPage = 100;

using sandbox::Record;
// A place in the order. It stays good whichever sandboxes come and go.
using Place = std::pair<Time, std::string>;

Place PlaceOf(const Record* record) { return {record->started_at, record->id}; }

[[noreturn]] void Refuse(std::string_view name, std::string_view wanted) {
  throw Error(Code::kInvalidArgument, Quoted(name) + " must be " + std::string(wanted));
}

// The SDKs encode each half twice more inside the query value.
std::string DecodeHalf(std::string_view half) {
  std::string text(half);
  std::ranges::replace(text, '+', ' ');
  try {
    return http::PercentDecode(http::PercentDecode(text));
  } catch (const Error&) {
    Refuse("metadata", "percent-encoded");
  }
}

struct Filter {
  explicit Filter(const http::Request& request) : template_id(request.Query("template")) {
    for (const auto& [name, value] : request.query) {
      if (name == "state") ReadStates(value);
      if (name == "metadata") ReadMetadata(value);
    }
    if (!running && !paused) running = paused = true;
    if (const auto text = request.Query("startedAfter")) {
      started_after = ParseTime(*text);
      if (!started_after) Refuse("startedAfter", "an RFC 3339 time");
    }
  }

  void ReadStates(std::string_view list) {
    for (const std::string_view state : Split(list, ',')) {
      if (state != "running" && state != "paused") Refuse("state", "running or paused");
      (state == "running" ? running : paused) = true;
    }
  }

  void ReadMetadata(std::string_view pairs) {
    for (const std::string_view pair : Split(pairs, '&')) {
      const std::size_t sign = pair.find('=');
      if (sign == std::string_view::npos) Refuse("metadata", "pairs of the form key=value");
      metadata.emplace_back(DecodeHalf(pair.substr(0, sign)), DecodeHalf(pair.substr(sign + 1)));
    }
  }

  [[nodiscard]] bool Passes(const Record& record) const {
    const auto has = [&](const auto& wanted) {
      const auto found = record.metadata.find(wanted.first);
      return found != record.metadata.end() && found->second == wanted.second;
    };
    return (record.paused_at ? paused : running) && (!template_id || *template_id == record.template_id) &&
           (!started_after || record.started_at >= *started_after) && std::ranges::all_of(metadata, has);
  }

  bool running = false;
  bool paused = false;
  std::optional<std::string_view> template_id;
  std::optional<Time> started_after;
  http::Pairs metadata;
};

// Oldest first.
std::vector<const Record*> Select(const Call& call, const Filter& filter) {
  std::vector<const Record*> records;
  for (const auto& [id, sandbox] : call.service.sandboxes.all()) {
    if (sandbox->alive() && filter.Passes(sandbox->record())) records.push_back(&sandbox->record());
  }
  std::ranges::sort(records, {}, PlaceOf);
  return records;
}

std::string TokenFor(const Record& record) {
  return std::to_string(record.started_at.time_since_epoch().count()) + "." + record.id;
}

Place ReadToken(std::string_view token) {
  const auto parts = Split(token, '.');
  const auto time = parts.size() == 2 && IsId(parts[1]) ? ParseNumber<std::int64_t>(parts[0]) : std::nullopt;
  if (!time) Refuse("nextToken", "the X-Next-Token of the page before");
  return {Time(std::chrono::milliseconds(*time)), std::string(parts[1])};
}

Task<> ReplyList(Call& call, const std::vector<const Record*>& records, http::Pairs headers) {
  json::array list;
  for (const Record* record : records) list.push_back(DescribeListed(*record));
  return ReplyJson(call, 200, Serialize(list), std::move(headers));
}

}  // namespace

Task<> ListSandboxes(Call& call) {
  AllowOnlyQuery(call, {"state", "metadata", "template", "startedAfter", "order", "limit", "nextToken"});
  const std::string_view order = call.request.Query("order").value_or("desc");
  if (order != "asc" && order != "desc") Refuse("order", "asc or desc");
  const auto limit = static_cast<std::size_t>(QueryNumber(call, "limit", 1, kLargestPage).value_or(kLargestPage));
  std::vector<const Record*> records = Select(call, Filter(call.request));
  if (order == "desc") std::ranges::reverse(records);
  if (const auto token = call.request.Query("nextToken"); token && !token->empty()) {
    const Place last = ReadToken(*token);
    std::erase_if(records, [&](const Record* record) {
      return order == "desc" ? PlaceOf(record) >= last : PlaceOf(record) <= last;
    });
  }
  http::Pairs headers;
  if (records.size() > limit) {
    records.resize(limit);
    headers.emplace_back("X-Next-Token", TokenFor(*records.back()));
  }
  return ReplyList(call, records, std::move(headers));
}

Task<> ListRunningSandboxes(Call& call) {
  AllowOnlyQuery(call, {"metadata"});
  Filter filter(call.request);
  filter.paused = false;
  std::vector<const Record*> records = Select(call, filter);
  std::ranges::reverse(records);
  return ReplyList(call, records, {});
}

}  // namespace cloche::api
