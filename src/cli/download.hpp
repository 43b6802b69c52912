#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "cli/local_folder.hpp"
#include "cli/sandbox.hpp"

namespace cloche::cli {

struct RemoteEntry {
  enum class Kind : std::uint8_t { kFile, kFolder, kOther };

  std::string path;
  // The way to it from the folder that was listed.
  std::vector<std::string> names;
  // For a link, its target's.
  Kind kind = Kind::kOther;
  bool link = false;
  bool executable = false;
  // Differs if the file has been written.
  std::string version;
  // Why a folder could not be listed.
  std::string fault;
};

std::optional<RemoteEntry> StatRemote(const Sandbox& sandbox, const std::string& path);
// Everything below a folder, parents first. Links are not entered.
std::vector<RemoteEntry> ListRemoteTree(const Sandbox& sandbox, const std::string& folder);

class Downloader {
 public:
  // The budget bounds what is written in all, since a sparse file can be far larger than the sandbox's disk.
  explicit Downloader(const Sandbox& sandbox, std::uint64_t budget = std::numeric_limits<std::uint64_t>::max())
      : sandbox_(&sandbox), budget_(budget) {}

  void Fetch(const RemoteEntry& file, const LocalFolder& folder, const std::string& name);
  // Goes on after an entry that fails, and says so. Returns whether none did.
  bool FetchTree(const std::vector<RemoteEntry>& entries, const LocalFolder& root);
  // The local paths of the files so far.
  [[nodiscard]] const std::vector<std::string>& saved() const { return saved_; }

 private:
  void FetchEntry(const RemoteEntry& entry, const LocalFolder& root);

  const Sandbox* sandbox_;
  std::uint64_t budget_;
  std::vector<std::string> saved_;
};

}  // namespace cloche::cli
