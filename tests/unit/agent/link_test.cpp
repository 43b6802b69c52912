#include "agent/core/link.hpp"

#include <future>
#include <list>

#include "agent/core/outbox.hpp"
#include "agent/core/threads.hpp"
#include "agent/run/turn_queue.hpp"
#include "support.hpp"

namespace cloche::agent {
namespace {

using enum wire::FrameType;

Reply Handle(Channel& channel) {
  const json::object request = channel.ReceiveMessage();
  const std::string op = Fields(request).String("op");
  if (op == "fail") throw Error(Code::kNotFound, "no such \xFF");
  if (op == "flood") {
    for (;;) channel.Send(kData, std::string(wire::kMaxPayload, 'x'));
  }
  if (op != "count") return request;
  std::size_t size = 0;
  while (const auto bytes = channel.ReceiveData()) size += bytes->size();
  return json::object{{"size", size}};
}

class LinkTest : public testing::Test {
 protected:
  struct Ends {
    Peer peer;
    Link link{peer.agent_end(), Handle};
  };

  // As in the agent, threads that nothing joins use the link until the process ends.
  static Ends& MakeLastingEnds() {
    static auto* const kAll = new std::list<Ends>();
    Ends& ends = kAll->emplace_back();
    StartThread([&ends] {
      while (ends.link.Read()) {
      }
    });
    return ends;
  }

  void TearDown() override { peer_.Send(kAttach, 0, "closes every channel"); }

  Peer& peer_ = MakeLastingEnds().peer;
};

TEST_F(LinkTest, AReplyIsFollowedByClose) {
  peer_.Send(kMessage, 1, R"({"op":"echo"})");
  EXPECT_EQ(peer_.Receive(), (wire::Frame{kMessage, 1, R"({"op":"echo"})"}));
  EXPECT_EQ(peer_.Receive(), (wire::Frame{kClose, 1, ""}));
}

TEST_F(LinkTest, AnExceptionBecomesAnErrorInValidText) {
  peer_.Send(kMessage, 1, R"({"op":"fail"})");
  EXPECT_EQ(peer_.Receive().payload, R"({"error":{"code":"not_found","message":"no such �"}})");
}

TEST_F(LinkTest, LongMessagesTravelInParts) {
  const json::object request{{"op", std::string(wire::kMaxPayload * 2, 'e')}};
  const std::string text = Serialize(request);
  for (const FrameView& frame : FramesOf(kMessage, text)) peer_.Send(frame.type, 1, frame.payload);
  EXPECT_EQ(peer_.ReceiveMessage(), request);
}

TEST_F(LinkTest, AStalledChannelStopsAtItsCreditAndDelaysNoOther) {
  peer_.Send(kMessage, 1, R"({"op":"flood"})");
  const std::size_t cost = wire::CostOf(wire::kMaxPayload);
  for (std::size_t frames = 0; frames < wire::kWindow / cost; ++frames) ASSERT_EQ(peer_.Receive().type, kData);
  peer_.Send(kMessage, 2, R"({"op":"echo"})");
  EXPECT_EQ(peer_.Receive().channel, 2);
  EXPECT_EQ(peer_.Receive().channel, 2);
  peer_.Send(kCredit, 1, wire::EncodeCredit(cost));
  EXPECT_EQ(peer_.Receive().channel, 1);
}

TEST_F(LinkTest, WhatIsConsumedComesBackAsCredit) {
  const std::string request = R"({"op":"count"})";
  peer_.Send(kMessage, 1, request);
  peer_.Send(kData, 1, std::string(wire::kMaxPayload, 'x'));
  EXPECT_EQ(wire::DecodeCredit(peer_.Receive().payload),
            wire::CostOf(request.size()) + wire::CostOf(wire::kMaxPayload));
  peer_.Send(kEnd, 1);
  EXPECT_EQ(peer_.ReceiveMessage().at("size"), wire::kMaxPayload);
}

TEST_F(LinkTest, NoFrameOfAnOldChannelFollowsAttached) {
  for (int round = 0; round < 20; ++round) {
    peer_.Send(kMessage, 7, R"({"op":"flood"})");
    peer_.SendBytes(wire::Encode(kData, 7, "cut short").substr(0, wire::kHeaderSize + 3));
    peer_.SendBytes(std::string(100, '\0'));
    peer_.Send(kAttach, 0, "nonce");
    while (peer_.Receive() != wire::Frame{kAttached, 0, "nonce"}) {
    }
    peer_.Send(kMessage, 1, R"({"op":"echo"})");
    ASSERT_EQ(peer_.Receive().channel, 1);
    ASSERT_EQ(peer_.Receive(), (wire::Frame{kClose, 1, ""}));
  }
}

TEST_F(LinkTest, FramesOfUnknownAndClosedChannelsAreIgnored) {
  peer_.Send(kData, 9, "stray");
  peer_.Send(kMessage, 2, R"({"op":"count"})");
  peer_.Send(kClose, 2);
  peer_.Send(kEnd, 2);
  peer_.Send(kMessage, 1, R"({"op":"echo"})");
  peer_.Send(kMessage, 3, R"({"op":"echo"})");
  EXPECT_EQ(peer_.Receive().channel, 3);
}

TEST_F(LinkTest, AChannelPastTheLimitIsRefused) {
  for (std::uint32_t number = 1; number <= wire::kMaxChannels + 1; ++number) {
    peer_.Send(kMessage, number, R"({"op":"count"})");
  }
  const wire::Frame refusal = peer_.Receive();
  EXPECT_EQ(refusal.channel, wire::kMaxChannels + 1);
  EXPECT_TRUE(refusal.payload.contains("resource_exhausted"));
}

TEST(Link, EndsAtBytesThatAreNoFrame) {
  const Peer peer;
  Link link(peer.agent_end(), Handle);
  peer.SendBytes("this is not a frame");
  EXPECT_FALSE(link.Read());
}

TEST(Outbox, DropsItsBacklogOnceTheChannelHasClosed) {
  LoneChannel lone;
  Outbox outbox(lone.channel);
  outbox.Add(kData, "waiting");
  EXPECT_EQ(outbox.backlog(), wire::CostOf(7));
  lone.channel.MarkClosed();
  outbox.SendWhatFits();
  EXPECT_EQ(outbox.backlog(), 0);
}

TEST(TurnQueue, ATurnPassesOverThoseWhoLeft) {
  LoneChannel lone;
  TurnQueue queue;
  auto first = std::make_unique<TurnQueue::Place>(queue);
  auto second = std::make_unique<TurnQueue::Place>(queue);
  const TurnQueue::Place third(queue);
  EXPECT_TRUE(first->joined_first());
  auto turn = std::async(std::launch::async, [&] { third.AwaitTurn(lone.channel); });
  second.reset();
  EXPECT_EQ(turn.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  first.reset();
  turn.get();
}

TEST(TurnQueue, WaitingEndsWhenTheChannelCloses) {
  LoneChannel lone;
  TurnQueue queue;
  const TurnQueue::Place first(queue);
  const TurnQueue::Place second(queue);
  lone.channel.MarkClosed();
  EXPECT_THROW(second.AwaitTurn(lone.channel), ChannelClosed);
}

TEST(Arrivals, CallsArePlacedInOrderWhateverOrderTheirThreadsStartIn) {
  Arrivals arrivals;
  const std::vector numbers{arrivals.Add(), arrivals.Add(), arrivals.Add(), arrivals.Add()};
  std::vector<std::uint64_t> placed;
  std::vector<std::jthread> threads;
  for (auto number = numbers.rbegin(); number != numbers.rend(); ++number) {
    threads.emplace_back([&, own = *number] {
      arrivals.AwaitEarlier(own);
      placed.push_back(own);
      arrivals.Place(own);
    });
  }
  threads.clear();
  EXPECT_EQ(placed, numbers);
}

}  // namespace
}  // namespace cloche::agent
