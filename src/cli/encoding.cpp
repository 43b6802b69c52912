#include "cli/encoding.hpp"

#include <curl/curl.h>
#include <openssl/evp.h>

#include <memory>

#include "base/error.hpp"

namespace cloche::cli {
namespace {

unsigned char* Unsigned(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

}  // namespace

std::string ToBase64(std::string_view bytes) {
  std::string text(((bytes.size() + 2) / 3 * 4) + 1, '\0');
  text.resize(EVP_EncodeBlock(Unsigned(text), reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::string FromBase64(std::string_view text) {
  std::string digits(text);
  std::erase(digits, '\n');
  std::string bytes(digits.size(), '\0');
  const int size = EVP_DecodeBlock(Unsigned(bytes), Unsigned(digits), static_cast<int>(digits.size()));
  const int padding = static_cast<int>(digits.ends_with('=')) + static_cast<int>(digits.ends_with("=="));
  if (size < padding) throw Error(Code::kInvalidArgument, "the sandbox sent data that is not base64");
  bytes.resize(size - padding);
  return bytes;
}

std::string UrlEscaped(std::string_view text) {
  if (text.empty()) return "";
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

}  // namespace cloche::cli
