#pragma once

#include "sandbox/launcher_client.hpp"
#include "sandbox/link.hpp"
#include "sandbox/record.hpp"
#include "storage/records.hpp"

namespace cloche::sandbox {

// A started sandbox, which may not belong to a client yet.
struct Guest {
  std::string id;
  std::shared_ptr<Link> link;
};

// This machine, as sandboxes use it: the launcher and the records.
class Host {
 public:
  Host(const Executor& executor, Fd launcher_socket, const std::string& records_path);

  [[nodiscard]] const Executor& executor() const { return executor_; }
  LauncherClient& launcher() { return launcher_; }

  // A few start at a time. With too many waiting, one more is refused at once.
  Task<Guest> Start(wire::Limits limits);
  // The sandboxes that an earlier server left running.
  Task<std::vector<Guest>> Adopt();
  // Returns once nothing is left of it, its record included.
  Task<> Destroy(Guest guest);

  // The reply to a call that may first ask for a kernel, which is forked only if `warm`.
  Task<json::object> ReplyAfterKernel(std::string id, bool warm, ChannelPtr channel, Deadline deadline);
  Task<> AnswerKernelRequest(std::string id, bool warm, ChannelPtr channel);
  // Starts the default Python kernel.
  Task<> PrepareKernel(Guest guest, bool warm);

  Task<> Save(const Record& record);
  Task<> Forget(std::string id);
  Task<StringMap> LoadRecords();

 private:
  Executor executor_;
  LauncherClient launcher_;
  storage::Records records_;
  Worker records_worker_;
  Worker parser_;
  Turnstile starts_;
};

bool AsksForKernel(const json::object& message);
int HostCpuCount();

}  // namespace cloche::sandbox
