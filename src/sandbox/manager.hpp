#pragma once

#include <set>

#include "policy/config.hpp"
#include "sandbox/pool.hpp"
#include "sandbox/sandbox.hpp"

namespace cloche::sandbox {

// Every sandbox of this server.
class Manager {
 public:
  using Sandboxes = std::map<std::string, SandboxPtr, std::less<>>;

  Manager(Host& host, const policy::Config& config);

  // Takes over what an earlier server left running, and starts the pool. Await it before serving.
  Task<> Start();
  // Empty once the server is ready.
  [[nodiscard]] const std::string& obstacle() const { return pool_.obstacle(); }

  // Fills in the record's id, tokens and times. If a live sandbox has its idempotency key, returns that one instead.
  Task<SandboxPtr> Create(Record record, StringMap environment);
  // Null for one that has ended.
  [[nodiscard]] SandboxPtr Find(std::string_view id) const;
  // May include some that are ending.
  [[nodiscard]] const Sandboxes& all() const { return sandboxes_; }

 private:
  Task<SandboxPtr> CreateNew(Record record, StringMap environment);
  Task<> Furnish(Guest guest, const Record& record, const StringMap& environment, bool pooled);
  Task<> TakeOver(Guest guest, std::string stored);
  SandboxPtr Enlist(Guest guest, Record record);
  Task<> Supervise(SandboxPtr sandbox);

  Host& host_;
  const policy::Config& config_;
  Pool pool_;
  Sandboxes sandboxes_;
  // The idempotency key, or an empty one, of each creation in progress.
  std::multiset<std::string> creating_;
  Signal created_;
};

}  // namespace cloche::sandbox
