#pragma once

#include <functional>
#include <map>
#include <string>

#include "agent/system/accounts.hpp"
#include "agent/watch/inotify.hpp"

namespace cloche::agent {

// Keeps watches on a directory and those below it as they come and go. Make, use and destroy it under Inotify's lock.
class TreeWatch final : Inotify::Listener {
 public:
  enum class Loss : std::uint8_t {
    // The kernel's queue overflowed.
    kEvents,
    // A directory could not be watched, for lack of watches or descriptors.
    kDirectory,
  };

  struct Rules {
    // Absolute, and with no link in it. It is not held open, since that would delay the news of its removal.
    std::string top;
    User user;
    std::function<bool(std::string_view name)> descend_into;
    // The path is relative to the top. What a new directory already holds is reported as created.
    std::function<void(const std::string& path, std::uint32_t mask)> on_change;
    std::function<void(Loss)> on_loss;
  };

  TreeWatch(Inotify& inotify, Rules rules);
  TreeWatch(const TreeWatch&) = delete;
  TreeWatch& operator=(const TreeWatch&) = delete;
  ~TreeWatch();

 private:
  void Hear(const InotifyEvent& event) override;
  void Follow(const std::string& path, const InotifyEvent& event);
  void AddTree(const std::string& top, bool report);
  void AddDirectory(const std::string& path, int directory);
  void DropTree(const std::string& top);
  void Drop(int watch);
  [[nodiscard]] bool IsUnnamedFile(const std::string& path, const InotifyEvent& event) const;

  Inotify& inotify_;
  Rules rules_;
  std::map<std::string, int> watches_;
  std::map<int, std::map<std::string, int>::iterator> directories_;
};

}  // namespace cloche::agent
