#pragma once

#include "agent/run/kernel_copy.hpp"
#include "confine/standby.hpp"

namespace cloche::agent {

// A sleeping clone of a Python kernel from just before a cell. It dies with this object.
class Standby {
 public:
  Standby(std::shared_ptr<Child> child, bool fragile) : child_(std::move(child)), fragile_(fragile) {}
  Standby(const Standby&) = delete;
  Standby& operator=(const Standby&) = delete;
  ~Standby();

  [[nodiscard]] const Child& child() const { return *child_; }
  [[nodiscard]] const std::shared_ptr<Child>& shared_child() const { return child_; }
  [[nodiscard]] bool alive() const { return !child_->ending(); }
  // Its native thread pools would hang, so its variables must pass through a file to a fresh kernel.
  [[nodiscard]] bool fragile() const { return fragile_; }

  // It has become a kernel, and no longer dies with this object.
  void Promote() { promoted_ = true; }
  void Order(confine::Role role, const Rendezvous& rendezvous) const;
  // Has it write its variables to the disk, and waits for its end. Throws std::runtime_error if they are lost.
  [[nodiscard]] SavedVariables Spill() const;

 private:
  std::shared_ptr<Child> child_;
  bool fragile_;
  std::atomic<bool> promoted_ = false;
};

// What stands between a kernel's death and the loss of its variables.
struct Protection {
  std::shared_ptr<Standby> standby;
  std::optional<SavedVariables> spilled;
  // There are no variables.
  bool needless = false;
  // Why there is none of these. Empty while that is not known: from the end of a run to the kernel's next word.
  std::string absence;
  // Whether threads that a cell started were alive.
  bool threads = false;

  [[nodiscard]] bool known() const { return standby || spilled || needless || !absence.empty(); }
  [[nodiscard]] bool holds() const { return (standby && standby->alive()) || spilled || needless; }
  [[nodiscard]] std::string WhyNot() const;
};

}  // namespace cloche::agent
