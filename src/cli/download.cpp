#include "cli/download.hpp"

#include <sys/stat.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/output.hpp"

namespace cloche::cli {
namespace {

// A sandbox could describe a tree without end.
constexpr std::size_t kDeepest = 100;
constexpr std::size_t kMostEntries = 200'000;
constexpr std::size_t kLongestPath = 4096;

using Kind = RemoteEntry::Kind;

RemoteEntry EntryOf(const Fields& fields, std::string path) {
  const std::string type = fields.OptionalString("type").value_or("");
  const bool link = fields.Bool("isSymlink") || fields.Has("symlinkTarget");
  const bool regular = link || fields.OptionalString("permissions").value_or("-").starts_with('-');
  RemoteEntry entry{.path = std::move(path), .link = link};
  if (type == "FILE_TYPE_FILE" && regular) entry.kind = Kind::kFile;
  if (type == "FILE_TYPE_DIRECTORY") entry.kind = Kind::kFolder;
  entry.executable = (fields.OptionalInteger("mode").value_or(0) & S_IXUSR) != 0;
  entry.version =
      fields.OptionalString("modifiedTime").value_or("") + " " + fields.OptionalString("size").value_or("0");
  return entry;
}

void ListInto(std::vector<RemoteEntry>& entries, const Sandbox& sandbox, const RemoteEntry& folder) {
  if (folder.names.size() >= kDeepest) throw Error(Code::kInvalidArgument, "it is 100 folders deep");
  const json::object reply = sandbox.Unary("filesystem.Filesystem/ListDir", {{"path", folder.path}, {"depth", 1}});
  for (const json::value& item : Fields(reply).Array("entries")) {
    const Fields fields = Fields::Of(item, "entries");
    const std::string name = fields.String("name");
    RemoteEntry entry = EntryOf(fields, folder.path + (folder.path.ends_with('/') ? "" : "/") + name);
    if (entry.path.size() > kLongestPath) throw Error(Code::kInvalidArgument, "it holds a path of over 4 KiB");
    if (entries.size() == kMostEntries)
      throw Error(Code::kTooLarge, "there are over 200,000 files; pack them with tar first");
    entry.names = folder.names;
    entry.names.push_back(name);
    const std::size_t place = entries.size();
    entries.push_back(entry);
    try {
      if (entry.kind == Kind::kFolder && !entry.link) ListInto(entries, sandbox, entry);
    } catch (const Error& error) {
      if (error.code() == Code::kUnavailable || error.code() == Code::kTooLarge) throw;
      entries[place].fault = error.what();
    }
  }
}

}  // namespace

std::optional<RemoteEntry> StatRemote(const Sandbox& sandbox, const std::string& path) {
  try {
    const json::object reply = sandbox.Unary("filesystem.Filesystem/Stat", {{"path", path}});
    return EntryOf(Fields(reply).Object("entry"), path);
  } catch (const Error& error) {
    if (error.code() == Code::kNotFound) return std::nullopt;
    throw;
  }
}

std::vector<RemoteEntry> ListRemoteTree(const Sandbox& sandbox, const std::string& folder) {
  std::vector<RemoteEntry> entries;
  ListInto(entries, sandbox, {.path = folder});
  return entries;
}

void Downloader::Fetch(const RemoteEntry& file, const LocalFolder& folder, const std::string& name) {
  folder.WriteFile(name, file.executable, [&](const LocalFolder::Append& append) {
    sandbox_->Download(file.path, [&](std::string_view bytes) {
      if (bytes.size() > budget_)
        throw Error(Code::kTooLarge, "the files add up to more than the sandbox's disk holds");
      budget_ -= bytes.size();
      append(bytes);
    });
  });
  saved_.push_back(folder.PathOf(name));
}

void Downloader::FetchEntry(const RemoteEntry& entry, const LocalFolder& root) {
  if (!entry.fault.empty()) throw Error(Code::kFailedPrecondition, entry.fault);
  if (entry.link || entry.kind == Kind::kOther) {
    Say("skipped " + Quoted(entry.path) + ": only regular files and folders are copied");
    return;
  }
  const std::size_t folders = entry.names.size() - (entry.kind == Kind::kFile ? 1 : 0);
  std::optional<LocalFolder> parent;
  for (std::size_t level = 0; level < folders; ++level)
    parent = (parent ? *parent : root).Subfolder(entry.names[level]);
  if (entry.kind == Kind::kFile) Fetch(entry, parent ? *parent : root, entry.names.back());
}

bool Downloader::FetchTree(const std::vector<RemoteEntry>& entries, const LocalFolder& root) {
  bool complete = true;
  for (const RemoteEntry& entry : entries) {
    try {
      FetchEntry(entry, root);
    } catch (const Error& error) {
      if (error.code() == Code::kUnavailable || error.code() == Code::kNoSpace) throw;
      Say("could not fetch " + Quoted(entry.path) + ": " + error.what());
      complete = false;
    }
  }
  return complete;
}

}  // namespace cloche::cli
