#include "agent/files/walk.hpp"

#include <dirent.h>

#include <algorithm>
#include <array>

#include "agent/system/guest_path.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace cloche::agent {
namespace {

// Deeper directories are closed on the way down and found again by "..".
constexpr std::size_t kLevelsKeptOpen = 32;

struct Level {
  Level(Fd open, std::size_t length)
      : directory(std::move(open)), items(ReadDirectory(directory.get())), path_length(length) {
    std::ranges::sort(items, std::greater(), &DirectoryItem::name);
  }

  void Close() {
    const struct stat status = StatusOf(directory.get());
    identity = {status.st_dev, status.st_ino};
    directory = Fd();
  }

  void ReopenAbove(const Level& below, const std::string& path) {
    directory = Open("..", O_RDONLY | O_DIRECTORY, 0, below.directory.get());
    const struct stat status = StatusOf(directory.get());
    if (identity != std::pair(status.st_dev, status.st_ino)) {
      throw Error(Code::kFailedPrecondition, "the directory " + Quoted(path) + " was moved meanwhile");
    }
  }

  Fd directory;
  // Those not yet finished, the next one last.
  std::vector<DirectoryItem> items;
  std::size_t path_length;
  std::pair<dev_t, ino_t> identity;
};

unsigned char TypeOf(int directory, const dirent64& entry) {
  struct stat status{};
  if (entry.d_type != DT_UNKNOWN || ::fstatat(directory, entry.d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
    return entry.d_type;
  }
  return IFTODT(status.st_mode);
}

}  // namespace

std::vector<DirectoryItem> ReadDirectory(int directory) {
  std::vector<DirectoryItem> items;
  alignas(dirent64) std::array<char, 8192> buffer{};
  for (;;) {
    const ssize_t size = ::getdents64(directory, buffer.data(), buffer.size());
    if (size == 0 || (size < 0 && errno == ENOENT)) return items;
    if (size < 0) ThrowErrno("read a directory");
    for (ssize_t at = 0; at < size;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(&buffer[at]);
      at += entry.d_reclen;
      const std::string_view name = entry.d_name;
      if (name != "." && name != "..") items.push_back({std::string(name), TypeOf(directory, entry)});
    }
  }
}

Fd TryOpenSubdirectory(int parent, const std::string& name, bool same_mount) {
  const std::uint64_t resolve = RESOLVE_NO_SYMLINKS | (same_mount ? RESOLVE_NO_XDEV : 0);
  return TryOpenGuest(parent, name + "/.", O_RDONLY | O_DIRECTORY, 0, resolve);
}

void Walk(Fd top, const std::function<Fd(const Visit&)>& enter, const std::function<void(const Visit&)>& leave) {
  std::vector<Level> levels;
  std::string path;
  levels.emplace_back(std::move(top), 0);
  while (levels.size() > 1 || !levels.back().items.empty()) {
    Level& level = levels.back();
    path.resize(level.path_length);
    if (level.items.empty()) {
      Level& above = levels[levels.size() - 2];
      if (!above.directory) above.ReopenAbove(level, path);
      levels.pop_back();
      if (leave) leave({above.directory.get(), above.items.back(), path, levels.size()});
      above.items.pop_back();
      continue;
    }
    path.append(path.empty() ? "" : "/").append(level.items.back().name);
    Fd inside = enter({level.directory.get(), level.items.back(), path, levels.size()});
    if (!inside) {
      level.items.pop_back();
      continue;
    }
    if (levels.size() > kLevelsKeptOpen) level.Close();
    levels.emplace_back(std::move(inside), path.size());
  }
}

}  // namespace cloche::agent
