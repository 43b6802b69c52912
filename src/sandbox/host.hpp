#pragma once

#include "sandbox/launcher_client.hpp"
#include "sandbox/link.hpp"

namespace cloche::sandbox {

// What a sandbox runs in. It may not belong to a client yet.
struct Guest {
  std::string id;
  std::shared_ptr<Link> link;
};

// The guests of this machine, by way of the launcher.
class Host {
 public:
  Host(const Executor& executor, Fd launcher_socket, std::string image);

  [[nodiscard]] const Executor& executor() const { return executor_; }
  LauncherClient& launcher() { return launcher_; }
  // The id of the image that new sandboxes get.
  [[nodiscard]] const std::string& image() const { return image_; }

  // A few start at a time. With too many waiting, one more is refused at once.
  Task<Guest> Start(wire::Limits limits, std::string image);
  // Those that an earlier server left running.
  Task<std::vector<Guest>> Adopt();
  // Returns once nothing is left of it.
  Task<> Destroy(Guest guest);
  Task<bool> IsShortOfMemory();

  // Hands a checkpoint to the agent with the call that says what to do with it.
  Task<> GiveCheckpoint(Guest guest, std::shared_ptr<Fd> file, json::object request);
  // The reply to a call that may first ask for a kernel, which is forked only if `warm`.
  Task<json::object> ReplyAfterKernel(std::string guest_id, bool warm, ChannelPtr channel, Deadline deadline);
  Task<> AnswerKernelRequest(std::string guest_id, bool warm, ChannelPtr channel);
  // Starts the default Python kernel.
  Task<> PrepareKernel(Guest guest, bool warm);

 private:
  Executor executor_;
  LauncherClient launcher_;
  std::string image_;
  Worker parser_;
  Turnstile starts_;
};

bool AsksForKernel(const json::object& message);
int HostCpuCount();

}  // namespace cloche::sandbox
