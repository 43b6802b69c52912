#include "agent/checkpoint/descent.hpp"

#include <climits>

#include "agent/system/guest_path.hpp"

namespace cloche::agent {
namespace {

constexpr std::size_t kLevelsKeptOpen = 32;
constexpr int kDirectoryFlags = O_RDONLY | O_DIRECTORY;

std::pair<dev_t, ino_t> IdentityOf(const Fd& directory) {
  const struct stat status = StatusOf(directory.get());
  return {status.st_dev, status.st_ino};
}

}  // namespace

void Descent::Enter(const std::string& name, Fd inside) {
  if (levels_.size() > kLevelsKeptOpen) {
    levels_.back().identity = IdentityOf(std::exchange(levels_.back().directory, Fd()));
  }
  path_.append(path_.empty() ? "" : "/").append(name);
  levels_.push_back({.directory = std::move(inside), .path_length = path_.size()});
}

void Descent::Leave() {
  const Fd below = std::move(levels_.back().directory);
  levels_.pop_back();
  Level& level = levels_.back();
  path_.resize(level.path_length);
  if (level.directory) return;
  if (below) level.directory = TryOpenGuest(below.get(), "..", kDirectoryFlags);
  if (level.directory && IdentityOf(level.directory) == level.identity) return;
  level.directory = TryOpenBeneath(levels_.front().directory.get(), path_);
}

Fd TryOpenBeneath(int top, std::string_view path) {
  constexpr std::uint64_t kResolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV;
  Fd reached;
  do {
    const std::size_t length = path.size() < PATH_MAX ? path.size() : path.rfind('/', PATH_MAX - 1);
    const std::string step(path.empty() ? "." : path.substr(0, length));
    path.remove_prefix(std::min(step.size() + 1, path.size()));
    reached = TryOpenGuest(reached ? reached.get() : top, step, kDirectoryFlags, 0, kResolve);
  } while (reached && !path.empty());
  return reached;
}

}  // namespace cloche::agent
