#pragma once

#include <list>
#include <mutex>

#include "agent/core/channel.hpp"

namespace cloche::agent {

// Calls take turns in the order that they joined. One that leaves early just loses its place.
class TurnQueue {
 public:
  class Place {
   public:
    explicit Place(TurnQueue& queue) : queue_(queue) {
      const std::scoped_lock lock(queue_.mutex_);
      if (!queue_.places_.empty()) called_.emplace();
      queue_.places_.push_back(this);
    }
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place() {
      const std::scoped_lock lock(queue_.mutex_);
      queue_.places_.remove(this);
      if (!queue_.places_.empty() && queue_.places_.front()->called_) queue_.places_.front()->called_->Set();
    }

    [[nodiscard]] bool joined_first() const { return !called_; }
    void AwaitTurn(const Channel& channel) const {
      if (called_) channel.Await(Readable(called_->fd()));
    }

   private:
    TurnQueue& queue_;
    std::optional<Event> called_;
  };

 private:
  std::mutex mutex_;
  std::list<Place*> places_;
};

}  // namespace cloche::agent
