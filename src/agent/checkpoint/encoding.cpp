#include "agent/checkpoint/encoding.hpp"

#include <endian.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>

#include "base/error.hpp"

namespace cloche::agent {

void StoreNumber(char* at, std::uint64_t number) {
  number = htole64(number);
  std::memcpy(at, &number, kNumberSize);
}

std::uint64_t LoadNumber(const char* at) {
  std::uint64_t number = 0;
  std::memcpy(&number, at, kNumberSize);
  return le64toh(number);
}

// Each step can be undone, so a change within one word always changes the sum.
std::uint64_t ChecksumOf(std::string_view bytes) {
  std::uint64_t sum = bytes.size();
  const auto add = [&](const char* word) { sum = std::rotl((sum ^ LoadNumber(word)) * 0x9E3779B97F4A7C15, 29); };
  for (; bytes.size() >= kNumberSize; bytes.remove_prefix(kNumberSize)) add(bytes.data());
  std::array<char, kNumberSize> last{};
  bytes.copy(last.data(), bytes.size());
  add(last.data());
  return sum;
}

void ThrowDamaged(std::string_view fault) {
  throw Error(Code::kFailedPrecondition, "the checkpoint is damaged: " + std::string(fault));
}

void ReadExactly(int checkpoint, std::int64_t offset, std::span<char> into) {
  while (!into.empty()) {
    const ssize_t size =
        Sys("read the checkpoint", [&] { return ::pread(checkpoint, into.data(), into.size(), offset); });
    if (size == 0) ThrowDamaged("it is cut short");
    into = into.subspan(size);
    offset += size;
  }
}

}  // namespace cloche::agent
