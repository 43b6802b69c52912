// E2B's code interpreter: runs and contexts.
#include "api/e2b/run_lines.hpp"
#include "api/routes.hpp"
#include "wire/agent_start.hpp"

namespace cloche::api {
namespace {

using sandbox::ChannelPtr;
using sandbox::RunEvent;

constexpr std::chrono::seconds kKeepaliveInterval{5};
constexpr std::size_t kMostHeldBack = 64 << 10;

std::string ReadLanguage(const Fields& body) {
  const std::string language = CheckedText(body.OptionalString("language").value_or(""), "language");
  return language.empty() ? "python" : sandbox::CanonicalLanguage(language);
}

sandbox::RunRequest ReadRunRequest(const Fields& body) {
  body.AllowOnly({"code", "context_id", "language", "env_vars", "timeout_s", "atomic"});
  if (body.Has("context_id") && body.Has("language")) body.Refuse("language", "cannot be given with 'context_id'");
  return {.code = body.String("code"),
          .context = body.OptionalString("context_id").value_or(""),
          .language = ReadLanguage(body),
          .environment = ReadEnvironment(body, "env_vars"),
          .timeout_s = body.OptionalNumber("timeout_s", 0.01, policy::kLongestRunS),
          .atomic = body.Bool("atomic")};
}

// Returns the last lines, unsent.
Task<std::string> SendLines(Call& call, sandbox::Run& run) {
  std::string lines;
  for (Deadline quiet = After(kKeepaliveInterval);;) {
    RunEvent event = co_await run.Next(quiet);
    const bool done = event.kind == RunEvent::Kind::kDone;
    lines += LinesFor(std::move(event), run.summary());
    if (done) co_return lines;
    if (lines.empty() && Clock::now() >= quiet) lines = KeepaliveLine();
    // Lines that are ready together go out together.
    if (lines.empty() || (run.has_more() && lines.size() < kMostHeldBack)) continue;
    co_await call.exchange.Write(lines);
    lines.clear();
    quiet = After(kKeepaliveInterval);
  }
}

Task<> Execute(Call& call) {
  const json::object body = co_await ReadJson(call, kLargestGuestMessage);
  const sandbox::RunRequest request = ReadRunRequest(Fields(body));
  ChannelPtr channel = co_await OpenInGuest(call, sandbox::Run::CallFor(*call.sandbox, request));
  sandbox::Run run(call.sandbox, request);
  co_await run.Begin(std::move(channel));
  co_await BeginStream(call, "application/x-ndjson");
  const std::string last = co_await SendLines(call, run);
  co_await call.exchange.Finish(last);
}

json::object DescribeContext(const Fields& context) {
  return {{"id", context.String("id")}, {"language", context.String("language")}, {"cwd", context.String("cwd")}};
}

json::object CreateCall(const Fields& body) {
  body.AllowOnly({"language", "cwd"});
  const std::string cwd = CheckedText(body.OptionalString("cwd").value_or(""), "cwd");
  return {{"op", "context.create"}, {"language", ReadLanguage(body)}, {"cwd", cwd.empty() ? wire::kWorkspace : cwd}};
}

Task<> CreateContext(Call& call) {
  const json::object body = co_await ReadJson(call, kLargestControlBody);
  const json::object reply = co_await AskKernel(call, CreateCall(Fields(body)));
  co_await ReplyJson(call, 200, DescribeContext(Fields(reply).Object("context")));
}

Task<> ListContexts(Call& call) {
  const json::object reply = co_await AskGuest(call, sandbox::BareCall("context.list"));
  json::array contexts;
  for (const json::value& context : Fields(reply).Array("contexts")) {
    contexts.push_back(DescribeContext(Fields::Of(context, "contexts")));
  }
  co_await ReplyJson(call, 200, Serialize(contexts));
}

Task<> ChangeContext(Call& call, const char* op) {
  json::object request;
  request["op"] = op;
  request["id"] = CheckedText(call.argument, "id");
  co_await AskKernel(call, std::move(request));
  co_await ReplyJson(call, 200, json::object());
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/execute", Execute},
    {"POST", "/contexts", CreateContext},
    {"GET", "/contexts", ListContexts},
    {"POST", "/contexts/*/restart", [](Call& call) { return ChangeContext(call, "context.restart"); }},
    {"DELETE", "/contexts/*", [](Call& call) { return ChangeContext(call, "context.remove"); }},
    {"GET", "/health", [](Call& call) { return ReplyJson(call, 200, json::object()); }},
});

}  // namespace

std::span<const Route> InterpreterRoutes() { return kRoutes; }

}  // namespace cloche::api
