#include "agent/run/standby.hpp"

#include <bit>

namespace cloche::agent {
namespace {

constexpr auto kLongestExit = std::chrono::seconds(5);

}  // namespace

Standby::~Standby() {
  if (!promoted_) child_->Signal(SIGKILL);
}

void Standby::Order(confine::Role role, const Rendezvous& rendezvous) const {
  const confine::Order order{.role = role, .address = rendezvous.address()};
  // The code may have stopped it.
  if (child_->Signal(SIGCONT)) ::sigqueue(child_->pid(), confine::kOrderSignal, std::bit_cast<sigval>(order));
}

SavedVariables Standby::Spill() const {
  const std::shared_ptr<const Child> at_end(child_.get(), [](const Child* child) {
    child->Signal(SIGKILL);
    Poll(Readable(child->ended_fd()), Clock::now() + kLongestExit);
  });
  SpillFile file;
  const Rendezvous rendezvous;
  Order(confine::Role::kBecomeCopy, rendezvous);
  auto visitor = rendezvous.Await(*child_);
  if (!visitor) throw KernelCopy::Failure("the standby did not answer");
  KernelCopy copy(child_, std::move(visitor->socket));
  return file.Finish(copy.Save(std::bind_front(&SpillFile::Append, &file), nullptr));
}

std::string Protection::WhyNot() const {
  if (!absence.empty()) return absence;
  const auto ending = standby ? standby->child().ending() : std::nullopt;
  return ending ? "the standby process was ended by " + ending->Describe() : "the kernel had not yet made a standby";
}

}  // namespace cloche::agent
