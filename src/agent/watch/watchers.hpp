#pragma once

#include <map>
#include <memory>

#include "agent/core/channel.hpp"
#include "agent/core/quota.hpp"
#include "agent/system/settings.hpp"
#include "agent/watch/inotify.hpp"

namespace cloche::agent {

// The watch.* calls.
class Watchers {
 public:
  Watchers(const Settings& settings, Inotify& inotify) : settings_(settings), inotify_(inotify) {}

  Reply Stream(Channel& channel, const Fields& request);
  Reply Create(Channel& channel, const Fields& request);
  Reply Poll(Channel& channel, const Fields& request);
  Reply Remove(Channel& channel, const Fields& request);

 private:
  class Watcher;

  std::shared_ptr<Watcher> Make(const Fields& request);
  std::shared_ptr<Watcher> Find(const std::string& id);

  const Settings& settings_;
  Inotify& inotify_;
  Quota quota_{64, "watchers"};
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Watcher>> polled_;
};

}  // namespace cloche::agent
