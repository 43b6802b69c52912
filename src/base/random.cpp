#include "base/random.hpp"

#include <sys/random.h>

#include "base/error.hpp"

namespace cloche {
namespace {

constexpr std::string_view kIdAlphabet = "0123456789abcdefghjkmnpqrstvwxyz";

// The alphabet's size divides 256, so no letter is likelier than another.
std::string RandomText(std::size_t length, std::string_view alphabet) {
  std::string text = RandomBytes(length);
  for (char& letter : text) letter = alphabet[static_cast<unsigned char>(letter) % alphabet.size()];
  return text;
}

}  // namespace

std::string RandomBytes(std::size_t count) {
  std::string bytes(count, '\0');
  for (std::size_t filled = 0; filled < count;) {
    filled += Sys("get random bytes", [&] { return ::getrandom(bytes.data() + filled, count - filled, 0); });
  }
  return bytes;
}

std::string RandomHex(std::size_t digits) { return RandomText(digits, kIdAlphabet.substr(0, 16)); }

std::string NewId() { return RandomText(kIdLength, kIdAlphabet); }

bool IsId(std::string_view text) {
  return text.size() == kIdLength && text.find_first_not_of(kIdAlphabet) == std::string_view::npos;
}

}  // namespace cloche
