#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace cloche {

inline constexpr std::size_t kIdLength = 20;

std::string RandomBytes(std::size_t count);
std::string RandomHex(std::size_t digits);
// Lower-case letters and digits, so that it fits in a host name.
std::string NewId();
bool IsId(std::string_view text);

}  // namespace cloche
