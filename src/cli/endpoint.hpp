#pragma once

#include <optional>
#include <string>

#include "cli/command.hpp"

namespace cloche::cli {

struct Endpoint {
  // With no slash at the end.
  std::string url;
  std::string api_key;
};

// Nothing if it is unset or empty.
std::optional<std::string> EnvironmentVariable(const char* name);

// Finds the server: by --data-dir, else by CLOCHE_URL and CLOCHE_API_KEY, else by CLOCHE_DATA_DIR or the default
// folder.
class ServerFinder {
 public:
  void AddFlags(Command& command);
  [[nodiscard]] Endpoint Find() const;

 private:
  std::optional<std::string> data_dir_;
};

// HOST or HOST:PORT.
std::string AuthorityOf(const std::string& url);
bool IsLoopback(const std::string& url);

}  // namespace cloche::cli
