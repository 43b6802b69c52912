#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "base/fd.hpp"
#include "wire/json.hpp"

namespace cloche::agent {

// A file's new content, which takes its place only at Commit. It has the rights that the thread is acting with.
class Upload {
 public:
  Upload(std::string path, const StringMap& metadata);
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;

  void Write(std::string_view bytes);
  void Commit();

 private:
  // Removed with its owner, unless it was renamed.
  struct Temporary {
    Temporary() = default;
    Temporary(const Temporary&) = delete;
    Temporary& operator=(const Temporary&) = delete;
    ~Temporary();

    int directory = -1;
    std::string name;
  };

  void FindPlace();
  // The file that is there now, if any. Throws unless the user could write to it.
  [[nodiscard]] std::optional<struct stat> Existing() const;
  void Stage();
  [[nodiscard]] bool LinkAs(const std::string& name) const;
  void AnnounceNewFile() const;
  void Replace(const struct stat& earlier);
  [[noreturn]] void Fail(int number = errno) const;

  std::string path_;
  Fd directory_;
  std::string name_;
  Fd content_;
  Temporary temporary_;
};

}  // namespace cloche::agent
