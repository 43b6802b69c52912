#include "cli/encoding.hpp"

#include <curl/curl.h>

#include <memory>

#include "base/error.hpp"
#include "crypto/crypto.hpp"

namespace cloche::cli {

std::string DecodeBase64(std::string text) {
  std::erase(text, '\n');
  std::optional<std::string> bytes = crypto::FromBase64(text);
  if (!bytes) throw Error(Code::kInvalidArgument, "the sandbox sent data that is not base64");
  return std::move(*bytes);
}

std::string UrlEscaped(std::string_view text) {
  if (text.empty()) return "";
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

}  // namespace cloche::cli
