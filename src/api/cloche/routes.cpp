// What E2B's API lacks; docs/openapi.yaml describes it.
#include "api/routes.hpp"

#include "api/e2b/ports.hpp"
#include "api/e2b/run_lines.hpp"

namespace cloche::api {
namespace {

constexpr std::int64_t kDefaultLinkLifeS = 3600;
constexpr std::int64_t kLongestLinkLifeS = 7L * 24 * 3600;

Task<> ListRuns(Call& call) {
  AllowOnlyQuery(call, {});
  json::array runs;
  for (const sandbox::RunSummary& run : call.sandbox->runs()) runs.push_back(DescribeRun(run));
  return ReplyJson(call, 200, Serialize(runs));
}

json::object MakeLink(const Call& call, const Fields& body) {
  body.AllowOnly({"port", "ttl_s"});
  const auto port = static_cast<int>(body.Integer("port", 1, UINT16_MAX));
  if (port == kEnvdPort || port == kInterpreterPort) body.Refuse("port", "is Cloche's own, and cannot be linked to");
  const std::chrono::seconds life(body.OptionalInteger("ttl_s", 1, kLongestLinkLifeS).value_or(kDefaultLinkLifeS));
  const Time expiry = std::chrono::ceil<std::chrono::seconds>(Now() + life);
  return {{"url", LinkTo(call, port, expiry)}, {"expires_at", FormatTime(expiry)}};
}

Task<> CreateLink(Call& call) {
  const json::object body = co_await ReadJson(call, kLargestControlBody);
  co_await ReplyJson(call, 201, MakeLink(call, Fields(body)));
}

constexpr auto kRoutes = std::to_array<Route>({
    {"GET", "/cloche/v1/sandboxes/ID/runs", ListRuns},
    {"POST", "/cloche/v1/sandboxes/ID/links", CreateLink},
});

}  // namespace

std::span<const Route> ClocheRoutes() { return kRoutes; }

}  // namespace cloche::api
