#pragma once

#include <list>
#include <mutex>

#include "agent/run/standby.hpp"
#include "agent/system/settings.hpp"

namespace cloche::agent {

// The work cgroup's memory. The sandbox as a whole has some headroom above that limit, which the agent lends while it
// keeps watch itself, so that it can act before the OOM killer does.
class MemoryLimit {
 public:
  // Borrowed descriptors, as in wire/agent_start.hpp.
  struct Controls {
    int stat = -1;
    int limit = -1;
    int limit_with_swap = -1;
  };

  // Memory that cannot be reclaimed.
  struct Usage {
    std::int64_t total = 0;
    // Of that, what may outlive every process.
    std::int64_t shared = 0;
  };

  class Loan {
   public:
    Loan(MemoryLimit& limit, std::weak_ptr<Standby> standby);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    // The last loan's end puts the limit back, and kills what stands in the way.
    ~Loan();

    // A kernel with threads replaces its standby as the cell begins.
    void Follow(std::weak_ptr<Standby> standby);

   private:
    MemoryLimit& limit_;
    std::list<std::weak_ptr<Standby>>::iterator entry_;
  };

  MemoryLimit(const Settings& settings, Controls controls) : settings_(settings), controls_(controls) {}

  // How much the code can have. Zero if there is no limit.
  [[nodiscard]] std::int64_t Ceiling() const;
  // Nothing if the host does not tell.
  [[nodiscard]] std::optional<Usage> Measure() const;
  // The memory that would be free if the borrowers' standbys were gone.
  [[nodiscard]] std::int64_t HeldByStandbys();
  // The process that the OOM killer would choose, were there no standbys. Zero if there is none.
  [[nodiscard]] pid_t LargestProcess();

 private:
  void Raise() const;
  [[nodiscard]] bool TryToLower() const;
  void Lower();
  std::vector<std::shared_ptr<Standby>> Standbys();

  const Settings& settings_;
  Controls controls_;
  std::recursive_mutex mutex_;
  std::list<std::weak_ptr<Standby>> borrowers_;
};

// What a standby shares with no other process: the pages that its kernel has changed or freed since.
std::int64_t OwnMemoryOf(const Standby& standby);

}  // namespace cloche::agent
