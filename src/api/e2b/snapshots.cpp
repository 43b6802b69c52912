// E2B's routes for copies of a sandbox: forks and snapshots.
#include "api/e2b/describe.hpp"
#include "api/e2b/new_sandbox.hpp"
#include "api/e2b/paging.hpp"
#include "api/routes.hpp"
#include "base/text.hpp"

namespace cloche::api {
namespace {

using sandbox::Record;
using sandbox::Snapshot;

constexpr std::int64_t kMostForks = 100;
constexpr std::size_t kLongestName = 128;

// The parent's settings, without its identity or its state.
Record ChildOf(const Record& parent, std::chrono::seconds lifetime) {
  return {.template_id = parent.template_id,
          .options = parent.options,
          .metadata = parent.metadata,
          .lifetime = lifetime,
          .retention = parent.retention,
          .auto_pause = parent.auto_pause,
          .auto_pause_files_only = parent.auto_pause_files_only,
          .auto_resume = parent.auto_resume,
          .masked_host = parent.masked_host,
          .deny_out = parent.deny_out};
}

json::object DescribeFailure(const Error& error) { return {{"code", StatusOf(error)}, {"message", error.what()}}; }

Task<> Fork(Call& call) {
  const json::object body = co_await ReadJson(call, kLargestControlBody);
  const Fields fields(body);
  fields.AllowOnly({"count", "timeout"});
  const std::int64_t count = fields.OptionalInteger("count", 1, kMostForks).value_or(1);
  const Record child = ChildOf(call.sandbox->record(), ReadLifetime(fields));
  const sandbox::Saved saved = co_await call.sandbox->Capture(true, std::string());
  const sandbox::Restoration past{saved.checkpoint, "fork"};
  json::array forks;
  while (std::ssize(forks) < count) {
    json::object outcome;
    try {
      const auto fork = co_await call.service.sandboxes.Create(child, StringMap(), past);
      outcome["sandbox"] = DescribeConnection(fork->record(), call.service.domain);
      outcome["leftOut"] = saved.left_out;
    } catch (const Error& error) {
      outcome["error"] = DescribeFailure(error);
    }
    forks.push_back(std::move(outcome));
  }
  co_await ReplyJson(call, 201, Serialize(forks));
}

json::object Describe(const Snapshot& snapshot) {
  json::array names;
  if (!snapshot.name.empty()) names.emplace_back(snapshot.name);
  return {{"snapshotID", snapshot.id},
          {"names", std::move(names)},
          {"sandboxID", snapshot.sandbox_id},
          {"createdAt", FormatTime(snapshot.created_at)}};
}

std::string ReadName(const Fields& body) {
  std::string name = body.OptionalString("name").value_or("");
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_.:/").contains(static_cast<char>(letter));
  };
  if (name.size() > kLongestName || !std::ranges::all_of(name, allowed)) {
    body.Refuse("name", "must be at most 128 letters, digits and the signs - _ . : /");
  }
  if (IsBuiltInTemplate(name)) body.Refuse("name", "is that of a built-in template");
  return name;
}

Task<> TakeSnapshot(Call& call) {
  const json::object body = co_await ReadJson(call, kLargestControlBody);
  const Fields fields(body);
  fields.AllowOnly({"name", "memory"});
  const bool variables = fields.OptionalBool("memory").value_or(true);
  auto taken = co_await call.service.sandboxes.snapshots().Take(call.sandbox, ReadName(fields), variables);
  json::object reply = Describe(taken.snapshot);
  reply["leftOut"] = std::move(taken.left_out);
  co_await ReplyJson(call, 201, reply);
}

Task<> ListSnapshots(Call& call) {
  AllowOnlyQuery(call, {"sandboxID", "name", "limit", "nextToken"});
  std::vector<Listed> selected;
  for (const auto& entry : call.service.sandboxes.snapshots().all()) {
    const Snapshot& snapshot = entry.second;
    const std::string_view name = call.request.Query("name").value_or(snapshot.id);
    if (call.request.Query("sandboxID").value_or(snapshot.sandbox_id) != snapshot.sandbox_id) continue;
    if (name != snapshot.id && name != snapshot.name) continue;
    selected.push_back({{snapshot.created_at, snapshot.id}, [&snapshot] { return Describe(snapshot); }});
  }
  return ReplyPage(call, std::move(selected));
}

Task<> DeleteSnapshot(Call& call) {
  sandbox::Snapshots& snapshots = call.service.sandboxes.snapshots();
  const Snapshot* snapshot = snapshots.Find(call.argument);
  if (snapshot == nullptr) throw Error(Code::kNotFound, "The snapshot " + Quoted(call.argument) + " was not found");
  co_await snapshots.Delete(snapshot->id);
  co_await ReplyEmpty(call, 204);
}

Task<> Unimplemented(Call& /*call*/) { throw Error(Code::kUnimplemented, "templates are not implemented by Cloche"); }

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/sandboxes/ID/fork", Fork},
    {"POST", "/sandboxes/ID/snapshots", TakeSnapshot},
    {"GET", "/snapshots", ListSnapshots},
    // Templates share these paths with snapshots.
    {"DELETE", "/templates/tags", Unimplemented},
    {"GET", "/templates/*", Unimplemented},
    {"POST", "/templates/*", Unimplemented},
    {"PATCH", "/templates/*", Unimplemented},
    {"DELETE", "/templates/*", DeleteSnapshot},
});

}  // namespace

std::span<const Route> SnapshotRoutes() { return kRoutes; }

}  // namespace cloche::api
