#include "sandbox/sandbox.hpp"

#include <spdlog/spdlog.h>

namespace cloche::sandbox {
namespace {

using wire::LaunchOp;

constexpr std::size_t kRunsKept = 100;
constexpr std::size_t kPathBytesKept = 2 << 20;
constexpr std::size_t kSamplesKept = 720;
constexpr std::chrono::seconds kBusySampleInterval{5};
constexpr std::chrono::seconds kIdleSampleInterval{60};

Task<> ReadOomKills(Host& host, std::string id, Sandbox::OomMark mark, Sandbox::OomMark latest) {
  try {
    const auto answer = co_await host.launcher().Ask(LaunchOp::kCountOomKills, id);
    *mark = *latest = answer.reply.usage.oom_kills;
  } catch (const Error& error) {
    spdlog::debug("sandbox {}: {}", id, error.what());
  }
}

std::size_t PathBytes(const std::deque<RunSummary>& runs) {
  std::size_t bytes = 0;
  for (const RunSummary& run : runs) {
    for (const ChangedFile& file : run.files) bytes += sizeof file + file.path.size();
  }
  return bytes;
}

}  // namespace

Sandbox::Sandbox(Host& host, Guest guest, Record record)
    : host_(host), guest_(std::move(guest)), record_(std::move(record)) {}

Task<ChannelPtr> Sandbox::Open(json::object request) {
  const bool was_idle = SampleInterval() == kIdleSampleInterval;
  last_used_ = Clock::now();
  if (was_idle) changed_.Notify();
  return guest_.link->Open(std::move(request));
}

Task<json::object> Sandbox::ReplyAfterKernel(ChannelPtr channel) {
  return host_.ReplyAfterKernel(id(), record_.options.warm_start, std::move(channel), kNever);
}

Task<> Sandbox::Update(std::function<void(Record&)> change) {
  if (!alive()) throw Gone();
  change(record_);
  changed_.Notify();
  return host_.Save(record_);
}

Task<bool> Sandbox::Pause() {
  const Turnstile::Pass pass = co_await state_changes_.Enter();
  if (paused()) co_return false;
  std::exception_ptr failure;
  try {
    co_await host_.launcher().Ask(LaunchOp::kFreeze, id());
  } catch (const Error&) {
    failure = std::current_exception();
  }
  if (failure) {
    co_await host_.launcher().Ask(LaunchOp::kThaw, id());
    std::rethrow_exception(failure);
  }
  const auto mark_paused = [](Record& record) { record.paused_at = record.end_at = Now(); };
  co_await Update(mark_paused);
  co_return true;
}

Task<bool> Sandbox::Resume(std::chrono::seconds lifetime) {
  const Turnstile::Pass pass = co_await state_changes_.Enter();
  const bool was_paused = paused();
  if (was_paused) co_await host_.launcher().Ask(LaunchOp::kThaw, id());
  const auto mark_running = [lifetime](Record& record) {
    record.paused_at.reset();
    record.end_at = std::max(record.end_at, Now() + lifetime);
  };
  co_await Update(mark_running);
  co_return was_paused;
}

Task<> Sandbox::Kill() { return host_.Destroy(guest_); }

Task<> Sandbox::Expire() {
  try {
    if (record_.auto_pause && !paused()) {
      co_await Pause();
      co_return;
    }
  } catch (const Error& error) {
    spdlog::warn("sandbox {} could not be paused at its timeout: {}", id(), error.what());
    if (paused()) co_return;
  }
  guest_.link->Sever();
}

Clock::duration Sandbox::SampleInterval() const {
  const bool busy =
      Clock::now() - last_used_ < kIdleSampleInterval || (!samples_.empty() && samples_.back().cpu_percent > 1);
  return busy ? kBusySampleInterval : kIdleSampleInterval;
}

Task<> Sandbox::Supervise() {
  guest_.link->OnSevered([this] { changed_.Notify(); });
  for (Deadline sampled = Clock::now(); alive();) {
    const Deadline next_sample = paused() ? kNever : sampled + SampleInterval();
    const std::optional<Time> expiry = record_.Expiry();
    if (expiry && *expiry <= Now()) {
      co_await Expire();
    } else if (next_sample <= Clock::now()) {
      sampled = Clock::now();
      co_await TakeSample();
    } else {
      const Deadline wake = std::min(next_sample, expiry ? After(*expiry - Now()) : kNever);
      co_await changed_.Wait(wake);
    }
  }
  co_await Kill();
}

Task<> Sandbox::TakeSample() {
  Sample sample;
  try {
    const auto answer = co_await host_.launcher().Ask(LaunchOp::kUsage, id());
    sample = {Now(), 0, answer.reply.usage};
  } catch (const Error& error) {
    spdlog::debug("sandbox {}: {}", id(), error.what());
    co_return;
  }
  const Sample before = samples_.empty() ? Sample{record_.started_at, 0, sample.usage} : samples_.back();
  const std::chrono::duration<double, std::nano> elapsed = sample.at - before.at;
  if (elapsed.count() > 0) {
    const auto used = static_cast<double>(sample.usage.cpu_ns - before.usage.cpu_ns);
    sample.cpu_percent = std::clamp(100 * used / elapsed.count() / record_.options.cpus, 0.0, 100.0);
  }
  samples_.push_back(sample);
  if (samples_.size() > kSamplesKept) samples_.pop_front();
}

void Sandbox::Remember(RunSummary run) {
  const bool has_files = !run.files.empty();
  runs_.push_back(std::move(run));
  if (runs_.size() > kRunsKept) runs_.pop_front();
  while (has_files && runs_.size() > 1 && PathBytes(runs_) > kPathBytesKept) runs_.pop_front();
}

Sandbox::OomMark Sandbox::MarkOomKills() {
  // The work does not wait for the reading. Until that arrives, the last one stands in.
  auto mark = std::make_shared<std::int64_t>(*oom_kills_);
  Spawn(host_.executor(), ReadOomKills(host_, id(), mark, oom_kills_));
  return mark;
}

Task<bool> Sandbox::WasKilledForMemory(OomMark mark) {
  co_await ReadOomKills(host_, id(), oom_kills_, oom_kills_);
  co_return *oom_kills_ > *mark;
}

}  // namespace cloche::sandbox
