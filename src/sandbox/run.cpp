#include "sandbox/run.hpp"

#include <cmath>
#include <csignal>

#include "base/text.hpp"

namespace cloche::sandbox {
namespace {

using Kind = RunEvent::Kind;

constexpr std::size_t kMostFiles = 1000;
constexpr std::size_t kLongestName = 256;
constexpr std::size_t kLongestPath = 4096;
constexpr double kMostMilliseconds = 1e15;

double TimeoutOf(const Sandbox& sandbox, const RunRequest& request) {
  return request.timeout_s.value_or(sandbox.record().options.run_timeout_s);
}

void ReadTotals(const Fields& done, RunSummary& summary) {
  for (const json::value& value : done.Array("files")) {
    if (summary.files.size() == kMostFiles) break;
    const Fields file = Fields::Of(value, "files");
    summary.files.push_back({Clip(file.String("path"), kLongestPath), file.Integer("size")});
  }
  summary.files_omitted = done.OptionalInteger("files_omitted").value_or(0);
  if (done.Has("truncated")) {
    const Fields truncated = done.Object("truncated");
    summary.truncated = Truncation{truncated.Integer("bytes")};
    if (truncated.Has("path")) summary.truncated->path = Clip(truncated.String("path"), kLongestPath);
  }
  const Fields usage = done.Object("usage");
  summary.usage = RunUsage{usage.OptionalNumber("wall_ms", 0, kMostMilliseconds).value_or(0),
                           usage.OptionalNumber("cpu_ms", 0, kMostMilliseconds).value_or(0),
                           usage.OptionalInteger("peak_memory_bytes").value_or(0)};
}

}  // namespace

std::string CanonicalLanguage(std::string_view name) {
  static const StringMap kAliases{
      {"js", "javascript"}, {"ts", "typescript"}, {"py", "python"}, {"python3", "python"}, {"sh", "bash"}};
  std::string language = Lower(Trim(name));
  const auto alias = kAliases.find(language);
  return alias == kAliases.end() ? language : alias->second;
}

Run::Run(SandboxPtr sandbox, const RunRequest& request)
    : sandbox_(std::move(sandbox)),
      timeout_s_(TimeoutOf(*sandbox_, request)),
      oom_mark_(sandbox_->monitor().last_run_mark) {}

Run::~Run() {
  if (!started_) return;
  if (!summary_.usage) summary_.error = "Abandoned";
  sandbox_->monitor().Remember(std::move(summary_));
}

json::object Run::CallFor(const Sandbox& sandbox, const RunRequest& request) {
  json::object call{{"op", "run"},
                    {"code", request.code},
                    {"env", ToJson(request.environment)},
                    {"atomic", request.atomic},
                    {"timeout_ms", std::llround(TimeoutOf(sandbox, request) * 1000)},
                    {"output_bytes", sandbox.record().options.output_kb << 10}};
  if (request.context.empty()) {
    call["language"] = CanonicalLanguage(request.language);
  } else {
    call["context"] = request.context;
  }
  return call;
}

Task<> Run::Begin(ChannelPtr channel) {
  channel_ = std::move(channel);
  const json::object accepted = co_await sandbox_->ReplyAfterKernel(channel_);
  summary_.context_id = Clip(Fields(accepted).OptionalString("context").value_or(""), kLongestName);
}

Task<RunEvent> Run::Next(Deadline quiet_after) {
  Item item = co_await channel_->Receive(quiet_after);
  RunEvent event;
  if (item.kind == Item::Kind::kMessage) {
    event = co_await Interpret(std::move(item.message));
  } else if (item.kind == Item::Kind::kData || item.kind == Item::Kind::kErrorData) {
    event.kind = item.kind == Item::Kind::kData ? Kind::kStdout : Kind::kStderr;
    event.text = ValidUtf8(item.data);
  } else if (item.kind != Item::Kind::kLate) {
    throw Error(Code::kInternal, "the sandbox's agent dropped the run");
  }
  co_return event;
}

Task<Ending> Run::Diagnose(const Fields& message, Monitor::OomMark mark) {
  Ending ending = Ending::From(message);
  ending.for_memory = message.Bool("for_memory");
  if (ending.signal == SIGKILL && !ending.for_memory)
    ending.for_memory = co_await sandbox_->monitor().WasKilledForMemory(mark);
  co_return ending;
}

Task<RunEvent> Run::Interpret(json::object message) {
  const Fields fields(message);
  const std::string name = fields.String("event");
  RunEvent event;
  if (AsksForKernel(message)) {
    co_await sandbox_->AnswerKernelRequest(std::exchange(may_fork_, false), channel_);
  } else if (name == "state_lost") {
    event = co_await ReportEarlierLoss(fields);
  } else if (name == "started") {
    if (!std::exchange(started_, true))
      oom_mark_ = sandbox_->monitor().last_run_mark = sandbox_->monitor().MarkOomKills();
    channel_->FinishIfDropped();
    summary_.count = fields.Integer("count");
    summary_.state.generation = fields.OptionalInteger("generation").value_or(0);
    summary_.started_at = Now();
    event.kind = Kind::kStarted;
  } else if (name == "result") {
    event.kind = Kind::kResult;
    event.is_main = fields.Bool("main");
    if (json::object* formats = message["formats"].if_object()) event.formats = std::move(*formats);
  } else if (name == "error") {
    event.kind = Kind::kError;
    event.error = RunError{fields.String("name"), fields.String("value"), fields.String("traceback")};
  } else if (name == "done") {
    event = co_await Conclude(fields);
  }
  if (event.error) summary_.error = Clip(event.error->name, kLongestName);
  co_return event;
}

Task<RunEvent> Run::ReportEarlierLoss(const Fields& message) {
  KernelState loss = ReadKernelState(message);
  const std::string cause = message.OptionalString("cause").value_or("died");
  std::string what_happened = DescribeCause(cause);
  if (cause == "died") {
    const Ending ending = co_await Diagnose(message, sandbox_->monitor().last_run_mark);
    what_happened = "the kernel " + ending.Describe(sandbox_->record().options);
  }
  RunEvent event;
  event.kind = Kind::kStderr;
  event.text = LostStateNotice(what_happened, loss);
  loss.reason = what_happened;
  earlier_loss_ = std::move(loss);
  co_return event;
}

Task<RunEvent> Run::Conclude(const Fields& done) {
  ReadTotals(done, summary_);
  KernelState& state = summary_.state;
  state = ReadKernelState(done.Object("state"));
  const std::string outcome = done.String("outcome");
  RunEvent event;
  event.kind = Kind::kDone;
  std::optional<std::string> what_happened;
  if (outcome == "timeout") {
    event.error =
        TimeoutError(timeout_s_, done.Bool("kernel_lost"), state, done.OptionalString("traceback").value_or(""));
    if (state.variables != "kept") what_happened = "the run passed its time limit";
  } else if (outcome == "restarted") {
    event.error = RestartError();
    what_happened = "the context was restarted";
  } else if (outcome == "died") {
    const Ending ending = co_await Diagnose(done, oom_mark_);
    const policy::Options& options = sandbox_->record().options;
    event.error = DeathError(ending, options, state, Clip(done.OptionalString("fault").value_or(""), kLongestName));
    what_happened = "the kernel " + ending.Describe(options);
  } else if (state.variables != "kept") {
    event.text = UndoNotice(state);
    what_happened = "the atomic run failed";
  }
  if (!what_happened && earlier_loss_) {
    state.variables = earlier_loss_->variables;
    state.lost = earlier_loss_->lost;
    what_happened = earlier_loss_->reason;
  }
  if (what_happened) state.reason = state.reason ? *what_happened + "; " + *state.reason : *what_happened;
  co_return event;
}

}  // namespace cloche::sandbox
