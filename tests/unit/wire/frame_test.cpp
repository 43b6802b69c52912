#include "wire/frame.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/error.hpp"

namespace cloche::wire {
namespace {

std::vector<Frame> Feed(FrameReader& reader, std::string_view bytes, std::size_t step = 4096) {
  std::vector<Frame> frames;
  while (!bytes.empty()) {
    const std::span<char> space = reader.Space();
    const std::size_t size = bytes.copy(space.data(), std::min(step, space.size()));
    bytes.remove_prefix(size);
    reader.Commit(size);
    while (auto frame = reader.Next()) frames.push_back(std::move(*frame));
  }
  return frames;
}

RC_GTEST_PROP(Frames, ArriveWholeHoweverTheyAreSplit, (const std::vector<std::string>& payloads)) {
  std::vector<Frame> sent;
  std::string bytes;
  for (const std::string& payload : payloads) {
    sent.push_back({FrameType::kData, *rc::gen::arbitrary<std::uint32_t>(), payload});
    bytes += Encode(FrameType::kData, sent.back().channel, payload);
  }
  FrameReader reader;
  RC_ASSERT(Feed(reader, bytes, *rc::gen::inRange(1, 100)) == sent);
}

TEST(Frames, OneCutAnywhereIsDroppedByThePadding) {
  const std::string torn = Encode(FrameType::kData, 7, std::string(300, 'x'));
  const std::string attach = Encode(FrameType::kAttach, 0, "nonce");
  for (std::size_t cut = 0; cut < torn.size(); ++cut) {
    FrameReader reader;
    const auto frames = Feed(reader, torn.substr(0, cut) + std::string(kResyncPadding, '\0') + attach);
    EXPECT_TRUE((frames == std::vector<Frame>{{FrameType::kAttach, 0, "nonce"}})) << "cut at " << cut;
  }
}

RC_GTEST_PROP(Frames, AllBeforeTheAnswerToAnAttachIsSkipped, (const std::string& leftovers)) {
  FrameReader reader;
  reader.SkipToAttached("this one");
  const std::string bytes = leftovers + Encode(FrameType::kAttached, 0, "that one") +
                            Encode(FrameType::kAttached, 0, "this one") + Encode(FrameType::kEnd, 1);
  const std::vector<Frame> expected{{FrameType::kAttached, 0, "this one"}, {FrameType::kEnd, 1, ""}};
  RC_ASSERT(Feed(reader, bytes, *rc::gen::inRange(1, 50)) == expected);
}

TEST(Frames, TheLargestIsTakenAndALargerIsRefusedByItsHeader) {
  FrameReader reader;
  EXPECT_EQ(Feed(reader, Encode(FrameType::kData, 1, std::string(kMaxPayload, 'x'))).size(), 1U);
  const auto header = EncodeHeader(FrameType::kData, 1, kMaxPayload + 1);
  EXPECT_THROW(Feed(reader, {header.data(), header.size()}), Error);
}

}  // namespace
}  // namespace cloche::wire
