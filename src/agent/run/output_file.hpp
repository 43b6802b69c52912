#pragma once

#include <functional>
#include <optional>
#include <string>

#include "agent/system/accounts.hpp"
#include "base/fd.hpp"

namespace cloche::agent {

// The file that holds all the output of a run that printed too much. If it cannot be written whole it is removed,
// which gives a full disk its space back.
class OutputFile {
 public:
  OutputFile(std::string directory, std::function<User()> owner)
      : directory_(std::move(directory)), find_owner_(std::move(owner)) {}

  // The first call makes the file.
  void Append(std::string_view text);
  [[nodiscard]] std::optional<std::string> path() const { return file_ ? std::optional(path_) : std::nullopt; }
  // Why there is no path.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  std::string directory_;
  std::function<User()> find_owner_;
  std::optional<User> owner_;
  std::string path_;
  Fd file_;
  std::string failure_;
};

}  // namespace cloche::agent
