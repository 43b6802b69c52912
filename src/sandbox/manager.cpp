#include "sandbox/manager.hpp"

#include <spdlog/spdlog.h>

#include <cmath>

namespace cloche::sandbox {
namespace {

using wire::LaunchOp;

constexpr std::size_t kTokenDigits = 48;
constexpr std::chrono::seconds kLongestConfigure{30};

json::object ConfigureRequest(const Record& record, StringMap environment) {
  // Libraries would otherwise start a thread for each of the host's cores.
  const int threads = std::min(static_cast<int>(std::ceil(record.options.cpus)), HostCpuCount());
  for (const char* name : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHON_CPU_COUNT"}) {
    environment.emplace(name, std::to_string(threads));
  }
  environment["E2B_SANDBOX"] = "true";
  environment["E2B_SANDBOX_ID"] = record.id;
  environment["E2B_TEMPLATE_ID"] = record.template_id;
  return {{"op", "configure"}, {"env", ToJson(environment)}, {"root", record.options.root}};
}

// If this fails, the first run starts the kernel itself and reports why it cannot.
Task<> PrepareEarly(Host& host, Guest guest) {
  try {
    co_await host.PrepareKernel(guest, true);
  } catch (const Error& error) {
    spdlog::debug("sandbox {}: {}", guest.id, error.what());
  }
}

// A paused sandbox answers only once it is resumed.
Task<> ReportInventory(Guest guest) {
  json::object request;
  request["op"] = "inventory";
  try {
    const json::object reply = co_await guest.link->Call(std::move(request), kNever);
    spdlog::info("took over sandbox {} with {} processes and {} contexts", guest.id,
                 Fields(reply).Array("processes").size(), Fields(reply).Array("contexts").size());
  } catch (const Error& error) {
    spdlog::warn("sandbox {} did not answer after the takeover: {}", guest.id, error.what());
  }
}

}  // namespace

Manager::Manager(Host& host, const policy::Config& config)
    : host_(host), config_(config), pool_(host, policy::ResolveOptions(config, {}), config.pool_size) {}

Task<> Manager::Start() {
  StringMap stored = co_await host_.LoadRecords();
  const std::vector<Guest> guests = co_await host_.Adopt();
  for (const Guest& guest : guests) {
    const auto record = stored.extract(guest.id);
    // One with no record was in the pool, or was never promised to a client.
    if (record.empty()) {
      Spawn(host_.executor(), host_.Destroy(guest));
    } else {
      co_await TakeOver(guest, record.mapped());
    }
  }
  for (const auto& [id, record] : stored) {
    spdlog::warn("sandbox {} ended while no server was running", id);
    Spawn(host_.executor(), host_.Forget(id));
  }
  Spawn(host_.executor(), pool_.KeepFull());
}

Task<> Manager::TakeOver(Guest guest, std::string stored) {
  try {
    Record record = DecodeRecord(guest.id, stored);
    // The last server may have died between changing the sandbox and recording it.
    const LaunchOp state = record.paused_at ? LaunchOp::kFreeze : LaunchOp::kThaw;
    co_await host_.launcher().Ask(state, guest.id);
    Spawn(host_.executor(), ReportInventory(guest));
    Enlist(guest, std::move(record));
  } catch (const Error& error) {
    spdlog::error("sandbox {} cannot be taken over: {}", guest.id, error.what());
    Spawn(host_.executor(), host_.Destroy(guest));
  }
}

SandboxPtr Manager::Find(std::string_view id) const {
  const auto found = sandboxes_.find(id);
  return found != sandboxes_.end() && found->second->alive() ? found->second : nullptr;
}

Task<SandboxPtr> Manager::Create(Record record, StringMap environment) {
  if (const std::string& key = record.idempotency_key; !key.empty()) {
    while (creating_.contains(key)) co_await created_.Wait();
    for (const auto& [id, sandbox] : sandboxes_) {
      if (sandbox->alive() && sandbox->record().idempotency_key == key) co_return sandbox;
    }
  }
  const auto live = std::ranges::count_if(sandboxes_, [](const auto& entry) { return entry.second->alive(); });
  if (live + std::ssize(creating_) >= config_.max_sandboxes) {
    throw Error(Code::kResourceExhausted,
                fmt::format("this server is at its limit of {} sandboxes (max_sandboxes)", config_.max_sandboxes));
  }
  const auto place = creating_.insert(record.idempotency_key);
  const std::shared_ptr<void> release(nullptr, [&](void*) {
    creating_.erase(place);
    created_.Notify();
  });
  co_return co_await CreateNew(std::move(record), std::move(environment));
}

Task<SandboxPtr> Manager::CreateNew(Record record, StringMap environment) {
  const std::optional<Guest> pooled = pool_.Take(record.options);
  Guest guest = pooled.value_or(Guest());
  if (!pooled) guest = co_await host_.Start(LimitsOf(record.options));
  record.id = guest.id;
  record.access_token = RandomHex(kTokenDigits);
  record.traffic_token = RandomHex(kTokenDigits);
  record.started_at = Now();
  record.end_at = record.started_at + record.lifetime;
  try {
    co_await Furnish(guest, record, environment, pooled.has_value());
  } catch (const Error& error) {
    const bool died = !guest.link->alive();
    Spawn(host_.executor(), host_.Destroy(guest));
    if (died) throw Error(Code::kUnavailable, "the sandbox ended while it was starting");
    throw;
  }
  co_return Enlist(std::move(guest), std::move(record));
}

Task<> Manager::Furnish(Guest guest, const Record& record, const StringMap& environment, bool pooled) {
  const ChannelPtr configure = co_await guest.link->Open(ConfigureRequest(record, environment));
  if (!pooled && record.options.warm_start) Spawn(host_.executor(), PrepareEarly(host_, guest));
  const wire::Limits limits = LimitsOf(record.options);
  if (pooled && limits != pool_.limits()) co_await host_.launcher().Ask(LaunchOp::kSetLimits, guest.id, limits);
  co_await configure->ReceiveMessage(After(kLongestConfigure));
  co_await host_.Save(record);
}

SandboxPtr Manager::Enlist(Guest guest, Record record) {
  const auto sandbox = std::make_shared<Sandbox>(host_, std::move(guest), std::move(record));
  sandboxes_.emplace(sandbox->id(), sandbox);
  Spawn(host_.executor(), Supervise(sandbox));
  return sandbox;
}

Task<> Manager::Supervise(SandboxPtr sandbox) {
  const std::shared_ptr<void> forget(nullptr, [&](void*) { sandboxes_.erase(sandbox->id()); });
  co_await sandbox->Supervise();
}

}  // namespace cloche::sandbox
