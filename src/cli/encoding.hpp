#pragma once

#include <string>
#include <string_view>

namespace cloche::cli {

std::string ToBase64(std::string_view bytes);
// Skips line breaks. Throws Error for anything else that is not base64.
std::string FromBase64(std::string_view text);
// For one segment or query value of a URL.
std::string UrlEscaped(std::string_view text);

}  // namespace cloche::cli
