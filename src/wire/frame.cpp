#include "wire/frame.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"

namespace cloche::wire {
namespace {

constexpr char kMark = '\xC1';

void PutNumber(char* to, std::size_t number) {
  for (int byte = 0; byte < 4; ++byte) to[byte] = static_cast<char>(number >> (8 * byte));
}

std::uint32_t GetNumber(std::string_view from) {
  std::uint32_t number = 0;
  for (int byte = 0; byte < 4; ++byte) number |= std::uint32_t{static_cast<unsigned char>(from[byte])} << (8 * byte);
  return number;
}

[[noreturn]] void Malformed(const char* fault) { throw Error(Code::kInternal, std::string("bad frame: ") + fault); }

}  // namespace

std::array<char, kHeaderSize> EncodeHeader(FrameType type, std::uint32_t channel, std::size_t payload_size) {
  std::array<char, kHeaderSize> header{kMark, static_cast<char>(type)};
  PutNumber(&header[2], channel);
  PutNumber(&header[6], payload_size);
  return header;
}

std::string Encode(FrameType type, std::uint32_t channel, std::string_view payload) {
  const auto header = EncodeHeader(type, channel, payload.size());
  std::string bytes(header.data(), header.size());
  bytes.append(payload).push_back(kTrailer);
  return bytes;
}

std::string EncodeCredit(std::size_t cost) {
  std::string payload(4, '\0');
  PutNumber(payload.data(), cost);
  return payload;
}

std::size_t DecodeCredit(std::string_view payload) {
  if (payload.size() != 4) Malformed("credit is not a number");
  return GetNumber(payload);
}

std::span<char> FrameReader::Space() {
  if (in_frame_) return std::span(frame_.payload).subspan(filled_);
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  return std::span(buffer_).subspan(end_);
}

void FrameReader::Commit(std::size_t size) { (in_frame_ ? filled_ : end_) += size; }

void FrameReader::SkipToAttached(std::string_view nonce) {
  awaited_ = Encode(FrameType::kAttached, 0, nonce);
  in_frame_ = false;
}

bool FrameReader::FindAwaited() {
  const std::size_t at = Buffered().find(awaited_);
  if (at == std::string_view::npos) {
    begin_ = end_ - std::min(Buffered().size(), awaited_.size() - 1);
    return false;
  }
  begin_ += at;
  awaited_.clear();
  return true;
}

bool FrameReader::StartFrame() {
  begin_ += std::min(Buffered().find_first_not_of('\0'), Buffered().size());
  const std::string_view header = Buffered();
  if (header.size() < kHeaderSize) return false;
  if (header[0] != kMark) Malformed("no mark");
  const std::size_t size = GetNumber(header.substr(6));
  if (size > kMaxPayload) Malformed("too large");
  frame_.type = static_cast<FrameType>(header[1]);
  frame_.channel = GetNumber(header.substr(2));
  frame_.payload.resize_and_overwrite(size + 1, [size](char*, std::size_t) { return size + 1; });
  filled_ = header.substr(kHeaderSize).copy(frame_.payload.data(), size + 1);
  begin_ += kHeaderSize + filled_;
  in_frame_ = true;
  return true;
}

std::optional<Frame> FrameReader::Next() {
  if (!awaited_.empty() && !FindAwaited()) return std::nullopt;
  while (in_frame_ || StartFrame()) {
    if (filled_ < frame_.payload.size()) break;
    in_frame_ = false;
    const char trailer = frame_.payload.back();
    if (trailer == '\0') continue;
    if (trailer != kTrailer) Malformed("no trailer");
    if (frame_.type < FrameType::kAttach || frame_.type > FrameType::kClose) Malformed("unknown type");
    frame_.payload.pop_back();
    return std::exchange(frame_, {});
  }
  return std::nullopt;
}

}  // namespace cloche::wire
