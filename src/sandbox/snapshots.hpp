#pragma once

#include "sandbox/sandbox.hpp"

namespace cloche::sandbox {

class Snapshots {
 public:
  struct Taken {
    Snapshot snapshot;
    json::array left_out;
  };

  Snapshots(Executor executor, Store& store) : executor_(std::move(executor)), store_(store) {}

  Task<> Load();
  // A name passes from any earlier snapshot that had it.
  Task<Taken> Take(SandboxPtr sandbox, std::string name, bool variables);
  // By id or by name. Null if there is none.
  [[nodiscard]] const Snapshot* Find(std::string_view reference) const;
  [[nodiscard]] const std::map<std::string, Snapshot>& all() const { return snapshots_; }
  Task<Restoration> Open(std::string id);
  Task<> Delete(std::string id);

 private:
  Executor executor_;
  Store& store_;
  std::map<std::string, Snapshot> snapshots_;
};

}  // namespace cloche::sandbox
