#pragma once

#include <filesystem>

#include "policy/config.hpp"

// The files that come with the program, in share/ beside it, and the images that they build.
namespace cloche::cli {

std::filesystem::path RuntimeDir();
// Where the configured image is, or would be once built.
std::filesystem::path ImageFolder(const policy::Config& config);
// Throws unless that folder holds an image of a format that this release reads.
void CheckImage(const std::filesystem::path& folder);
// The same, after building the default image if it is wanted and missing.
std::filesystem::path EnsureImage(const policy::Config& config);

}  // namespace cloche::cli
