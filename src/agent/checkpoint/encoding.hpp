#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// What all parts of a checkpoint have in common. docs/checkpoint-format.md describes the whole.
namespace cloche::agent {

inline constexpr std::size_t kNumberSize = 8;

void StoreNumber(char* at, std::uint64_t number);
std::uint64_t LoadNumber(const char* at);
// Finds accidents, not forgery, at about the speed of a copy.
std::uint64_t ChecksumOf(std::string_view bytes);

[[noreturn]] void ThrowDamaged(std::string_view fault);
// Leaves the descriptor's position alone, since other sandboxes share it.
void ReadExactly(int checkpoint, std::int64_t offset, std::span<char> into);

}  // namespace cloche::agent
