#include "agent/checkpoint/container.hpp"

#include <array>

#include "agent/checkpoint/encoding.hpp"
#include "agent/system/guest_path.hpp"
#include "agent/system/settings.hpp"
#include "base/error.hpp"

namespace cloche::agent {
namespace {

constexpr std::int64_t kFormat = 1;
constexpr std::string_view kMark = "clocheCP";
// The index's length, its checksum and the mark.
constexpr std::int64_t kTrailerSize = (2 * kNumberSize) + kMark.size();
constexpr std::int64_t kLargestIndex = 64 << 20;

std::string ReadIndexText(int checkpoint, std::int64_t base, std::int64_t size) {
  if (size < kTrailerSize) ThrowDamaged("it is cut short");
  const std::int64_t room = size - kTrailerSize;
  std::array<char, kTrailerSize> trailer{};
  ReadExactly(checkpoint, base + room, trailer);
  if (!std::string_view(trailer.data(), trailer.size()).ends_with(kMark)) ThrowDamaged("its end is missing");
  const std::uint64_t length = LoadNumber(trailer.data());
  if (std::cmp_greater(length, std::min(room, kLargestIndex))) ThrowDamaged("its index has an impossible length");
  std::string text(length, '\0');
  ReadExactly(checkpoint, base + room - std::ssize(text), text);
  if (ChecksumOf(text) != LoadNumber(&trailer[kNumberSize])) ThrowDamaged("its index fails its checksum");
  return text;
}

CheckpointIndex ParseIndex(std::string_view text, std::int64_t sections_size) {
  const json::object object = ParseObject(text, "its index");
  const Fields index(object);
  if (const std::int64_t format = index.Integer("format", 1); format > kFormat) {
    throw Error(Code::kFailedPrecondition, "the checkpoint has format " + std::to_string(format) +
                                               ", from a later version of Cloche: upgrade to restore it");
  }
  const Fields files = index.Object("files");
  const std::int64_t offset = files.Integer("offset", 0, sections_size);
  return {.environment = EnvironmentIn(index),
          .contexts = index.Array("contexts"),
          .files = {.offset = offset, .length = files.Integer("length", 0, sections_size - offset)}};
}

}  // namespace

void ContainerWriter::Begin() {
  if (const std::int64_t over = written_ % kSectionAlignment; over != 0) {
    Write(std::string(kSectionAlignment - over, '\0'));
  }
  BeginUnaligned();
}

void ContainerWriter::Write(std::string_view bytes) {
  if (bytes.empty()) return;
  sink_(bytes);
  written_ += std::ssize(bytes);
}

void ContainerWriter::Write(const PagePipe& pages) {
  page_sink_(pages);
  written_ += std::ssize(pages);
}

void ContainerWriter::Finish(const CheckpointIndex& index) {
  std::string text = Serialize(json::object{
      {"format", kFormat},
      {"env", ToJson(index.environment)},
      {"contexts", index.contexts},
      {"files", json::object{{"offset", index.files.offset}, {"length", index.files.length}}},
  });
  if (std::ssize(text) > kLargestIndex) {
    throw Error(Code::kTooLarge, "the description of the sandbox's contexts is too large for a checkpoint");
  }
  std::array<char, 2 * kNumberSize> numbers{};
  StoreNumber(numbers.data(), text.size());
  StoreNumber(&numbers[kNumberSize], ChecksumOf(text));
  Write(text.append(numbers.data(), numbers.size()).append(kMark));
}

CheckpointIndex ReadIndex(int checkpoint, std::int64_t base) {
  const std::int64_t size = StatusOf(checkpoint).st_size - base;
  const std::string text = ReadIndexText(checkpoint, base, size);
  try {
    return ParseIndex(text, size - kTrailerSize - std::ssize(text));
  } catch (const Error& error) {
    if (error.code() != Code::kInvalidArgument) throw;
    ThrowDamaged(error.what());
  }
}

}  // namespace cloche::agent
