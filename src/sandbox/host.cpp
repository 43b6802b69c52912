#include "sandbox/host.hpp"

#include <sched.h>

namespace cloche::sandbox {
namespace {

using wire::LaunchOp;

constexpr std::size_t kMostWaitingStarts = 256;
constexpr std::chrono::seconds kLongestKernelStart{120};

}  // namespace

bool AsksForKernel(const json::object& message) { return Fields(message).OptionalString("event") == "fork_kernel"; }

int HostCpuCount() {
  cpu_set_t cpus;
  return ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

Host::Host(const Executor& executor, Fd launcher_socket, const std::string& records_path)
    : executor_(executor),
      launcher_(executor, std::move(launcher_socket)),
      records_(records_path),
      starts_(std::min(HostCpuCount() + 1, 8)) {}

Task<Guest> Host::Start(wire::Limits limits) {
  if (starts_.crowd() >= kMostWaitingStarts) {
    throw Error(Code::kResourceExhausted, "too many sandboxes are waiting to start");
  }
  const Turnstile::Pass pass = co_await starts_.Enter();
  Guest guest{NewId()};
  auto started = co_await launcher_.Ask(LaunchOp::kStart, guest.id, limits);
  if (!started.stream) co_await launcher_.Ask(LaunchOp::kDestroy, guest.id);
  guest.link = Link::Attach(executor_, parser_, std::move(started.stream), false);
  co_return guest;
}

Task<std::vector<Guest>> Host::Adopt() {
  std::vector<Guest> guests;
  try {
    for (std::string id;;) {
      auto next = co_await launcher_.Ask(LaunchOp::kAdoptNext, id);
      id = next.reply.id.view();
      guests.push_back({id, Link::Attach(executor_, parser_, std::move(next.stream), true)});
    }
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
  }
  co_return guests;
}

Task<> Host::Destroy(Guest guest) {
  guest.link->Sever();
  co_await launcher_.Ask(LaunchOp::kDestroy, guest.id);
  // A record that cannot be deleted now is dropped at the next start, and must not make a kill fail.
  Spawn(executor_, Forget(guest.id));
}

Task<> Host::AnswerKernelRequest(std::string id, bool warm, ChannelPtr channel) {
  try {
    if (warm) co_await launcher_.Ask(LaunchOp::kForkKernel, id);
  } catch (const Error&) {
    warm = false;
  }
  json::object answer;
  answer["forked"] = warm;
  co_await channel->SendMessage(std::move(answer));
}

Task<json::object> Host::ReplyAfterKernel(std::string id, bool warm, ChannelPtr channel, Deadline deadline) {
  for (;;) {
    json::object message = co_await channel->ReceiveMessage(deadline);
    if (!AsksForKernel(message)) co_return message;
    // One fork a call, so that an agent cannot keep the shared zygote busy.
    co_await AnswerKernelRequest(id, std::exchange(warm, false), channel);
  }
}

Task<> Host::PrepareKernel(Guest guest, bool warm) {
  json::object request;
  request["op"] = "context.prepare";
  const ChannelPtr channel = co_await guest.link->Open(std::move(request));
  co_await ReplyAfterKernel(guest.id, warm, channel, After(kLongestKernelStart));
}

Task<> Host::Save(const Record& record) {
  return records_worker_.Run([this, id = record.id, text = Encode(record)] { records_.PutSandbox(id, text); });
}

Task<> Host::Forget(std::string id) {
  return records_worker_.Run([this, id = std::move(id)] { records_.DeleteSandbox(id); });
}

Task<StringMap> Host::LoadRecords() {
  StringMap records;
  const std::function<void()> load = [&] { records = records_.Sandboxes(); };
  co_await records_worker_.Run(load);
  co_return records;
}

}  // namespace cloche::sandbox
