#include "launcher/id_lease.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cloche::launcher {
namespace {

// Byte N of this file stands for block N.
constexpr const char* kLockFile = "/run/cloche-ids.lock";
// Leases go down from just under 2^31, since systemd and the shadow tools hand out ids from below.
constexpr std::uint32_t kEndBlock = 0x7FFE;
constexpr std::uint32_t kLowestBlock = 0x1000;

struct IdRange {
  std::uint64_t first;
  std::uint64_t count;
};

std::vector<IdRange> SubordinateRanges() {
  std::vector<IdRange> ranges;
  for (const char* file : {"/etc/subuid", "/etc/subgid"}) {
    const std::string table = ReadFileIfPresent(file).value_or("");
    for (const std::string_view line : Split(table, '\n')) {
      const auto fields = Split(Trim(line), ':');
      if (fields.size() != 3) continue;
      ranges.push_back(
          {ParseNumber<std::uint32_t>(fields[1]).value_or(0), ParseNumber<std::uint32_t>(fields[2]).value_or(0)});
    }
  }
  return ranges;
}

Fd OpenLockFile() { return Open(kLockFile, O_RDWR | O_CREAT | O_NOFOLLOW, 0600); }

bool TryLock(const Fd& file, std::uint32_t first, std::uint32_t count) {
  flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count};
  if (::fcntl(file.get(), F_OFD_SETLK, &range) == 0) return true;
  if (errno != EAGAIN && errno != EACCES) ThrowErrno("lock the id range");
  return false;
}

}  // namespace

IdLease::IdLease(std::uint32_t sandboxes) : lock_(OpenLockFile()), taken_(sandboxes) {
  const std::uint32_t blocks = sandboxes + 1;
  const std::vector<IdRange> reserved = SubordinateRanges();
  for (first_block_ = kEndBlock - blocks; first_block_ >= kLowestBlock; --first_block_) {
    const bool overlaps = std::ranges::any_of(reserved, [&](const IdRange& range) {
      return range.first < HostId(blocks) && HostId(0) < range.first + range.count;
    });
    if (!overlaps && TryLock(lock_, first_block_, blocks)) return;
  }
  throw Error(Code::kResourceExhausted, "no range of host ids is free for " + std::to_string(sandboxes) +
                                            " sandboxes: lower max_sandboxes, or stop another Cloche");
}

std::optional<Fd> IdLease::ClaimIfDead(std::uint32_t instance) const {
  if (instance >= first_block_ && instance <= first_block_ + sandboxes()) return Fd();
  Fd claim = OpenLockFile();
  if (!TryLock(claim, instance, 1)) return std::nullopt;
  return claim;
}

std::uint32_t IdLease::TakeBlock() {
  // In rotation, so that an id rests as long as possible before it is used again.
  for (std::uint32_t tried = 0; tried < sandboxes(); ++tried) {
    const std::uint32_t index = std::exchange(next_, (next_ + 1) % sandboxes());
    if (taken_[index]) continue;
    taken_[index] = true;
    return index + 1;
  }
  throw Error(Code::kResourceExhausted, "every sandbox of this server is in use (max_sandboxes)");
}

}  // namespace cloche::launcher
