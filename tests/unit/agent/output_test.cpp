#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>
#include <sys/resource.h>

#include <csignal>

#include "agent/run/output_limit.hpp"
#include "base/text.hpp"
#include "support.hpp"

namespace cloche::agent {
namespace {

using enum Stream;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct Collector {
  OutputSink Sink() {
    return [this](Stream stream, std::string_view text) {
      pieces.emplace_back(text);
      streams.push_back(stream);
      all.append(text);
    };
  }

  std::vector<std::string> pieces;
  std::vector<Stream> streams;
  std::string all;
};

class CoalescerTest : public testing::Test {
 protected:
  Collector out_;
  Coalescer coalescer_{out_.Sink()};
  Clock::time_point start_;
};

TEST_F(CoalescerTest, TheWritesOfOnePrintAreOnePiece) {
  coalescer_.Add(kStdout, "total", start_);
  coalescer_.EmitWhatIsDue(start_ + 40ms);
  coalescer_.Add(kStdout, " 5\n", start_ + 40ms);
  EXPECT_THAT(out_.pieces, IsEmpty());
  ASSERT_EQ(coalescer_.due(), start_ + 40ms + Coalescer::kLineDelay);
  coalescer_.EmitWhatIsDue(coalescer_.due());
  EXPECT_THAT(out_.pieces, ElementsAre("total 5\n"));
  EXPECT_EQ(coalescer_.due(), kNever);
}

TEST_F(CoalescerTest, AnUnfinishedLineWaitsLongerThanTheLinesBeforeIt) {
  coalescer_.Add(kStdout, "one\n", start_);
  coalescer_.Add(kStdout, "50%", start_);
  coalescer_.EmitWhatIsDue(coalescer_.due());
  EXPECT_THAT(out_.pieces, ElementsAre("one\n"));
  coalescer_.EmitWhatIsDue(coalescer_.due());
  EXPECT_THAT(out_.pieces, ElementsAre("one\n", "50%"));
}

TEST_F(CoalescerTest, AChangeOfStreamKeepsTheOrderAndHalfACharacter) {
  coalescer_.Add(kStdout, "a\xD0", start_);
  coalescer_.Add(kStderr, "b", start_);
  coalescer_.Add(kStdout, "\xB6", start_);
  coalescer_.Finish();
  EXPECT_THAT(out_.pieces, ElementsAre("a", "b", "ж"));
  EXPECT_THAT(out_.streams, ElementsAre(kStdout, kStderr, kStdout));
}

TEST_F(CoalescerTest, MuchOutputDoesNotWait) {
  coalescer_.Add(kStdout, std::string(Coalescer::kLargestPiece, 'x'), start_);
  EXPECT_EQ(out_.all.size(), Coalescer::kLargestPiece);
}

rc::Gen<std::vector<std::string>> WritesOf(std::vector<std::string> alphabet) {
  return rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(std::move(alphabet)));
}

RC_GTEST_PROP(Coalescer, TheTextDoesNotDependOnWhereItWasCut, ()) {
  Collector out;
  Coalescer coalescer(out.Sink());
  std::string written;
  Clock::time_point now;
  for (const auto& bytes : *WritesOf({"a", "\n", "\xD0", "\xB6", "\xE8\xAA", "\x9E", "\xF0", "\x9F\x99", "\xFF"})) {
    written += bytes;
    coalescer.Add(kStdout, bytes, now);
    now += std::chrono::milliseconds(*rc::gen::inRange(0, 100));
    coalescer.EmitWhatIsDue(now);
  }
  coalescer.Finish();
  RC_ASSERT(out.all == ValidUtf8(written));
  for (const std::string& piece : out.pieces) RC_ASSERT(piece == ValidUtf8(piece));
}

RC_GTEST_PROP(OutputLimit, KeepsBothEndsWithinTheLimitAndSavesTheWhole, ()) {
  const Scratch scratch;
  const auto limit = *rc::gen::inRange<std::size_t>(0, 200);
  Collector out;
  OutputFile file(scratch.path(), ActingAs::Agent);
  OutputLimit limiter(limit, file, out.Sink());
  std::string written;
  for (const std::string& text : *WritesOf({"a", "line\n", "ж語", "🙂🙂🙂"})) {
    written += text;
    limiter.Add(*rc::gen::element(kStdout, kStderr), text);
  }
  limiter.Finish();
  RC_ASSERT(limiter.truncated() == (written.size() > limit));
  for (const std::string& piece : out.pieces) RC_ASSERT(piece == ValidUtf8(piece));
  if (!limiter.truncated()) {
    RC_ASSERT(out.all == written);
    RC_ASSERT(scratch.Names().empty());
    return;
  }
  const auto notice = std::ranges::find_if(out.pieces, [&](const auto& piece) { return piece.contains(*file.path()); });
  RC_ASSERT(notice != out.pieces.end());
  const std::string head = out.all.substr(0, out.all.find(*notice));
  const std::string tail = out.all.substr(head.size() + notice->size());
  RC_ASSERT(written.starts_with(head) && written.ends_with(tail));
  // Each cut may give up three bytes to fall between characters.
  RC_ASSERT(head.size() + tail.size() <= limit && head.size() + tail.size() + 6 >= limit);
  RC_ASSERT(ReadFile(*file.path()) == written);
}

TEST(OutputLimit, AFileThatCannotHoldEverythingIsRemovedAndTheNoticeSaysSo) {
  const Scratch scratch;
  Collector out;
  OutputFile file(scratch.path(), ActingAs::Agent);
  OutputLimit limiter(10, file, out.Sink());
  limiter.Add(kStdout, "first" + std::string(100, '.'));
  ASSERT_TRUE(file.path());

  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{.rlim_cur = 200, .rlim_max = before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  limiter.Add(kStdout, std::string(1000, '.') + "last");
  ::setrlimit(RLIMIT_FSIZE, &before);
  (void)std::signal(SIGXFSZ, handler);

  limiter.Finish();
  EXPECT_THAT(out.pieces, ElementsAre("first", HasSubstr("could not be saved"), ".last"));
  EXPECT_THAT(scratch.Names(), IsEmpty());
}

}  // namespace
}  // namespace cloche::agent
