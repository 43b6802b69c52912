#include "sandbox/link.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <boost/asio/io_context.hpp>

namespace cloche::sandbox {
namespace {

using wire::Encode;
using wire::FrameType;

// A link to a stand-in agent that says whatever a test tells it to.
class StandInAgent : public testing::Test {
 protected:
  void SetUp() override {
    auto [ours, theirs] = MakeSocketPair(SOCK_STREAM);
    agent_ = std::move(theirs);
    link_ = Link::Attach(loop_.get_executor(), parser_, std::move(ours), false);
    std::string attach(wire::kHeaderSize + wire::kNonceSize + 1, '\0');
    ASSERT_EQ(::read(agent_.get(), attach.data(), attach.size()), std::ssize(attach));
    Say(Encode(FrameType::kAttached, 0, attach.substr(wire::kHeaderSize, wire::kNonceSize)));
    Spawn(loop_.get_executor(), OpenCall());
    loop_.poll();
  }

  Task<> OpenCall() { channel_ = co_await link_->Open(BareCall("inventory")); }

  Task<> Await() {
    try {
      outcome_ = Serialize(co_await channel_->ReceiveMessage());
    } catch (const Error& error) {
      outcome_ = std::string(NameOf(error.code())) + ": " + error.what();
    }
  }

  void Say(std::string_view bytes) {
    while (!bytes.empty() && link_->alive()) {
      const ssize_t sent = ::send(agent_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      bytes.remove_prefix(std::max<ssize_t>(sent, 0));
      loop_.poll();
    }
  }

  std::string OutcomeOf(std::string_view bytes) {
    Spawn(loop_.get_executor(), Await());
    Say(bytes);
    return outcome_;
  }

  asio::io_context loop_;
  Worker parser_;
  Fd agent_;
  std::shared_ptr<Link> link_;
  ChannelPtr channel_;
  std::string outcome_;
};

TEST_F(StandInAgent, AMessageInPartsIsJoined) {
  EXPECT_EQ(OutcomeOf(Encode(FrameType::kMessagePart, 1, R"({"a":)") + Encode(FrameType::kMessage, 1, "1}")),
            R"({"a":1})");
}

TEST_F(StandInAgent, AnErrorKeepsItsCode) {
  EXPECT_EQ(OutcomeOf(Encode(FrameType::kMessage, 1, R"({"error":{"code":"not_found","message":"no"}})")),
            "not_found: no");
}

TEST_F(StandInAgent, BadJsonFailsItsCallAlone) {
  EXPECT_TRUE(OutcomeOf(Encode(FrameType::kMessage, 1, std::string(1000, '['))).starts_with("internal: "));
  EXPECT_TRUE(link_->alive());
}

TEST_F(StandInAgent, BytesThatAreNoFrameEndTheSandbox) {
  EXPECT_EQ(OutcomeOf("this is not a frame"), "not_found: The sandbox was not found");
  EXPECT_FALSE(link_->alive());
}

TEST_F(StandInAgent, SendingPastItsCreditEndsTheSandbox) {
  const std::string frame = Encode(FrameType::kData, 1, std::string(wire::kWindow / 4 - wire::CostOf(0), 'x'));
  for (int sent = 0; sent < 4; ++sent) Say(frame);
  ASSERT_TRUE(link_->alive());
  Say(Encode(FrameType::kData, 1, "x"));
  EXPECT_FALSE(link_->alive());
}

}  // namespace
}  // namespace cloche::sandbox
