#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace cloche::crypto {

std::string Sha256(std::string_view bytes);
// A function that hashes the prefix and its argument, without going over the prefix again.
std::function<std::string(std::string_view)> Sha256After(std::string_view prefix);
std::string HmacSha256(std::string_view key, std::string_view bytes);
// Takes the same time wherever the two differ.
bool SameSecret(std::string_view one, std::string_view other);

std::string Base64(std::string_view bytes);
// With - and _, and no padding.
std::string Base64Url(std::string_view bytes);
// Takes either alphabet, padded or not.
std::optional<std::string> FromBase64(std::string_view text);

}  // namespace cloche::crypto
