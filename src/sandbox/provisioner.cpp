#include "sandbox/provisioner.hpp"

#include <spdlog/spdlog.h>

#include <cmath>

#include "base/scope_exit.hpp"

namespace cloche::sandbox {
namespace {

constexpr std::chrono::seconds kLongestConfigure{30};
constexpr int kMostEvictionsForOne = 8;

json::object ConfigureCall(const Record& record, StringMap environment) {
  // Libraries would otherwise start a thread for each of the host's cores.
  const int threads = std::min(static_cast<int>(std::ceil(record.options.cpus)), HostCpuCount());
  StringMap defaults;
  for (const char* name : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHON_CPU_COUNT"}) {
    defaults[name] = std::to_string(threads);
  }
  environment["E2B_SANDBOX"] = "true";
  environment["E2B_SANDBOX_ID"] = record.id;
  environment["E2B_TEMPLATE_ID"] = record.template_id;
  return {{"op", "configure"},
          {"defaults", ToJson(defaults)},
          {"env", ToJson(environment)},
          {"root", record.options.root},
          {"memory_bytes", record.options.memory_mb << 20}};
}

json::object RestoreCall(const Record& record, const Restoration& past) {
  const storage::CheckpointInfo& info = past.checkpoint.info;
  // Pickles are good only with the libraries that made them.
  const bool other_image = info.image != record.image;
  return {{"op", "checkpoint.restore"},
          {"offset", storage::kCheckpointHeaderSize},
          {"cause", other_image ? "image" : past.cause},
          {"at_ms", info.taken_at.time_since_epoch().count()},
          {"variables", info.has_variables && !other_image && past.cause != "pause"}};
}

// If this fails, the first run starts the kernel itself and reports why it cannot.
Task<> PrepareEarly(Host& host, Guest guest) {
  try {
    co_await host.PrepareKernel(guest, true);
  } catch (const Error& error) {
    spdlog::debug("sandbox {}: {}", guest.id, error.what());
  }
}

}  // namespace

Provisioner::Provisioner(Host& host, const policy::Config& config, Neighbours neighbours)
    : host_(host),
      most_awake_(config.max_sandboxes),
      neighbours_(std::move(neighbours)),
      pool_(host, policy::ResolveOptions(config, {}), config.pool_size) {}

Task<Guest> Provisioner::StartMakingRoom(wire::Limits limits, std::string image) {
  for (int evictions = 0;; ++evictions) {
    std::exception_ptr refusal;
    try {
      co_return co_await host_.Start(limits, image);
    } catch (const Error& error) {
      if (error.code() != Code::kUnavailable || evictions == kMostEvictionsForOne) throw;
      refusal = std::current_exception();
    }
    bool helped = co_await host_.IsShortOfMemory();
    if (helped) helped = co_await neighbours_.evict();
    if (!helped) std::rethrow_exception(refusal);
  }
}

Task<Guest> Provisioner::Provide(Record& record, StringMap environment, std::optional<Restoration> past) {
  if (stopped_) throw Error(Code::kUnavailable, "the server is stopping");
  if (neighbours_.count_awake() + providing_ >= most_awake_) {
    throw Error(Code::kResourceExhausted,
                fmt::format("this server is at its limit of {} sandboxes (max_sandboxes)", most_awake_));
  }
  ++providing_;
  const ScopeExit provided([this] { --providing_; });
  record.image = past && !record.options.any_image ? past->checkpoint.info.image : host_.image();
  const std::optional<Guest> pooled = record.image == host_.image() ? pool_.Take(record.options) : std::nullopt;
  Guest guest = pooled.value_or(Guest());
  if (!pooled) guest = co_await StartMakingRoom(LimitsOf(record.options), record.image);
  record.guest_id = guest.id;
  if (record.id.empty()) record.id = guest.id;
  try {
    co_await Furnish(guest, pooled.has_value(), record, std::move(environment), past);
  } catch (const Error&) {
    const bool died = !guest.link->alive();
    Spawn(host_.executor(), host_.Destroy(guest));
    if (died) throw Error(Code::kUnavailable, "the sandbox ended while it was starting");
    throw;
  }
  co_return guest;
}

Task<> Provisioner::Furnish(Guest guest, bool pooled, const Record& record, StringMap environment,
                            const std::optional<Restoration>& past) {
  const ChannelPtr configure = co_await guest.link->Open(ConfigureCall(record, std::move(environment)));
  if (!pooled && !past && record.options.warm_start) Spawn(host_.executor(), PrepareEarly(host_, guest));
  const wire::Limits limits = LimitsOf(record.options);
  if (pooled && limits != pool_.limits()) co_await host_.launcher().Ask(wire::LaunchOp::kSetLimits, guest.id, limits);
  co_await configure->ReceiveMessage(After(kLongestConfigure));
  if (past) co_await host_.GiveCheckpoint(guest, past->checkpoint.file, RestoreCall(record, *past));
}

}  // namespace cloche::sandbox
