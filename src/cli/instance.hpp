#pragma once

#include <sys/types.h>

#include <string>

#include "policy/config.hpp"

// An instance is a launcher with its server and sandboxes.
namespace cloche::cli {

// In the data directory, each holding one line: the running server's URL, and its key.
inline constexpr const char* kUrlFile = "url";
inline constexpr const char* kApiKeyFile = "api-key";

// Throws an Error that shows this command line behind sudo, unless the process is root.
void RequireRoot();

// Runs until SIGTERM or SIGINT. The calling process, which must have one thread, becomes the launcher.
void Serve(const policy::Config& config);

// An instance in a child process, on a free loopback port, that keeps nothing and starts kernels cold.
// It ends with this object or with this process. Make it before any thread.
class TemporaryInstance {
 public:
  explicit TemporaryInstance(policy::Config config);
  TemporaryInstance(const TemporaryInstance&) = delete;
  TemporaryInstance& operator=(const TemporaryInstance&) = delete;
  ~TemporaryInstance();

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] const std::string& api_key() const { return api_key_; }

 private:
  pid_t launcher_ = -1;
  std::string url_;
  std::string api_key_;
};

}  // namespace cloche::cli
