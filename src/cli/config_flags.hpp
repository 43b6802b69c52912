#pragma once

#include <optional>
#include <string>

#include "cli/command.hpp"
#include "policy/config.hpp"

namespace cloche::cli {

// The flags of every command that reads the server's configuration.
struct ConfigFlags {
  // --config, --image-dir and --image.
  void AddTo(Command& command);
  void AddDataDirTo(Command& command);
  [[nodiscard]] policy::Config Load() const;

  std::optional<std::string> file;
  std::optional<std::string> data_dir;
  std::optional<std::string> image_dir;
  std::optional<std::string> image;
};

}  // namespace cloche::cli
