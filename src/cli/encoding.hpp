#pragma once

#include <string>
#include <string_view>

namespace cloche::cli {

// Skips line breaks, which images from Jupyter kernels have. Throws Error for anything else that is not base64.
std::string DecodeBase64(std::string text);
// For one segment or query value of a URL.
std::string UrlEscaped(std::string_view text);

}  // namespace cloche::cli
