#pragma once

#include "policy/config.hpp"
#include "sandbox/pool.hpp"
#include "storage/checkpoints.hpp"

namespace cloche::sandbox {

struct Restoration {
  storage::Checkpoint checkpoint;
  // As `checkpoint.restore` takes it.
  std::string cause;
};

// Gives a sandbox a guest to run in: from the pool or newly started, configured, and restored if it has a past.
class Provisioner {
 public:
  struct Neighbours {
    // How many sandboxes have a guest.
    std::function<std::int64_t()> count_awake;
    // Hibernates the one that has been idle longest. False if none can be.
    std::function<Task<bool>()> evict;
  };

  Provisioner(Host& host, const policy::Config& config, Neighbours neighbours);

  Pool& pool() { return pool_; }
  // Refuses from now on, so that nothing wakes after its last checkpoint.
  void Stop() { stopped_ = true; }
  [[nodiscard]] bool stopped() const { return stopped_; }
  // Sets the record's guest and image, and its id if it has none.
  Task<Guest> Provide(Record& record, StringMap environment, std::optional<Restoration> past);

 private:
  Task<Guest> StartMakingRoom(wire::Limits limits, std::string image);
  Task<> Furnish(Guest guest, bool pooled, const Record& record, StringMap environment,
                 const std::optional<Restoration>& past);

  Host& host_;
  std::int64_t most_awake_;
  Neighbours neighbours_;
  Pool pool_;
  std::int64_t providing_ = 0;
  bool stopped_ = false;
};

}  // namespace cloche::sandbox
