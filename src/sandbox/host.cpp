#include "sandbox/host.hpp"

#include <sched.h>

namespace cloche::sandbox {
namespace {

using wire::LaunchOp;

constexpr std::size_t kMostWaitingStarts = 256;
constexpr std::chrono::minutes kLongestRestore{10};
constexpr std::chrono::seconds kLongestKernelStart{120};

}  // namespace

bool AsksForKernel(const json::object& message) { return Fields(message).OptionalString("event") == "fork_kernel"; }

int HostCpuCount() {
  cpu_set_t cpus;
  return ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

Host::Host(const Executor& executor, Fd launcher_socket, std::string image)
    : executor_(executor),
      launcher_(executor, std::move(launcher_socket)),
      image_(std::move(image)),
      starts_(std::min(HostCpuCount() + 1, 8)) {}

Task<Guest> Host::Start(wire::Limits limits, std::string image) {
  if (starts_.crowd() >= kMostWaitingStarts) {
    throw Error(Code::kResourceExhausted, "too many sandboxes are waiting to start");
  }
  const Turnstile::Pass pass = co_await starts_.Enter();
  Guest guest{NewId()};
  const wire::LaunchRequest request{0, LaunchOp::kStart, wire::FixedId(guest.id), limits, wire::FixedImageId(image)};
  auto started = co_await launcher_.Ask(request, -1);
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
}

Task<bool> Host::IsShortOfMemory() {
  try {
    co_await launcher_.Ask(LaunchOp::kCheckMemory);
    co_return false;
  } catch (const Error& error) {
    co_return error.code() == Code::kUnavailable;
  }
}

Task<> Host::GiveCheckpoint(Guest guest, std::shared_ptr<Fd> file, json::object request) {
  const wire::LaunchRequest attach{0, LaunchOp::kAttachCheckpoint, wire::FixedId(guest.id)};
  co_await launcher_.Ask(attach, file->get());
  co_await guest.link->Call(std::move(request), After(kLongestRestore));
}

Task<> Host::AnswerKernelRequest(std::string guest_id, bool warm, ChannelPtr channel) {
  try {
    if (warm) co_await launcher_.Ask(LaunchOp::kForkKernel, guest_id);
  } catch (const Error&) {
    warm = false;
  }
  json::object answer;
  answer["forked"] = warm;
  co_await channel->SendMessage(std::move(answer));
}

Task<json::object> Host::ReplyAfterKernel(std::string guest_id, bool warm, ChannelPtr channel, Deadline deadline) {
  for (;;) {
    json::object message = co_await channel->ReceiveMessage(deadline);
    if (!AsksForKernel(message)) co_return message;
    // One fork a call, so that an agent cannot keep the shared zygote busy.
    co_await AnswerKernelRequest(guest_id, std::exchange(warm, false), channel);
  }
}

Task<> Host::PrepareKernel(Guest guest, bool warm) {
  const ChannelPtr channel = co_await guest.link->Open(BareCall("context.prepare"));
  co_await ReplyAfterKernel(guest.id, warm, channel, After(kLongestKernelStart));
}

}  // namespace cloche::sandbox
