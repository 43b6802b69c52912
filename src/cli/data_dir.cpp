#include "cli/data_dir.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "cli/endpoint.hpp"
#include "cli/instance.hpp"

namespace cloche::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestKey = 512;

// Whoever can write there can choose the API key, and which folder root hands to the server.
void RequireTrustedOwner(const Fd& folder, const fs::path& path) {
  struct stat state{};
  Sys("examine " + path.string(), [&] { return ::fstat(folder.get(), &state); });
  const bool trusted = state.st_uid == 0 || EnvironmentVariable("SUDO_UID") == std::to_string(state.st_uid);
  if (trusted && (state.st_mode & S_IWOTH) == 0) return;
  throw Error(Code::kFailedPrecondition, "another user can write to the data directory. Run: sudo chown root " +
                                             ShellQuoted(path.string()) + " && sudo chmod o-w " +
                                             ShellQuoted(path.string()));
}

}  // namespace

// Older E2B SDKs accept no other form.
std::string NewApiKey() { return "e2b_" + RandomHex(40); }

DataDir::DataDir(const std::string& path) {
  std::error_code failure;
  fs::create_directories(path, failure);
  if (failure) ThrowErrno("create the data directory " + path, failure.value());
  path_ = fs::canonical(path);
  folder_ = Open(path_, O_RDONLY | O_DIRECTORY);
  RequireTrustedOwner(folder_, path_);
  if (::flock(folder_.get(), LOCK_EX | LOCK_NB) != 0) {
    throw Error(Code::kFailedPrecondition, "the data directory " + path_.string() +
                                               " is in use by another server. Stop it, or give another --data-dir");
  }
  ::unlinkat(folder_.get(), kUrlFile, 0);
  if (::mkdir(records().c_str(), 0700) != 0 && errno != EEXIST) ThrowErrno("create " + records().string());
  if (fs::is_symlink(records())) throw Error(Code::kFailedPrecondition, records().string() + " must not be a link");
}

DataDir::~DataDir() { ::unlinkat(folder_.get(), kUrlFile, 0); }

std::string DataDir::EstablishApiKey() const {
  const std::string stored(Trim(ReadFileIfPresent(kApiKeyFile, folder_.get()).value_or("")));
  std::string key(Trim(EnvironmentVariable("CLOCHE_API_KEY").value_or("")));
  if (key.empty()) key = stored.empty() ? NewApiKey() : stored;
  if (key.size() > kLongestKey ||
      !std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    throw Error(Code::kInvalidArgument, "the API key must be at most 512 printable ASCII characters, with no spaces");
  }
  if (key != stored) Store(kApiKeyFile, key, 0600);
  return key;
}

void DataDir::PublishUrl(const std::string& url) const { Store(kUrlFile, url, 0644); }

void DataDir::Store(const std::string& name, const std::string& line, mode_t mode) const {
  const std::string draft = name + ".new";
  ::unlinkat(folder_.get(), draft.c_str(), 0);
  const Fd file = Open(draft, O_WRONLY | O_CREAT | O_EXCL, mode, folder_.get());
  WriteAll(file.get(), line + "\n", "write " + name);
  Sys("write " + name, [&] { return ::fsync(file.get()); });
  Sys("write " + name, [&] { return ::renameat(folder_.get(), draft.c_str(), folder_.get(), name.c_str()); });
}

}  // namespace cloche::cli
