#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/xattr.h>

#include "agent/checkpoint/checkpoints.hpp"
#include "agent/checkpoint/encoding.hpp"
#include "agent/system/guest_path.hpp"
#include "base/packet.hpp"
#include "checkpoint_support.hpp"

namespace cloche::agent {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// The format is spelled out here a second time, so that a change to the agent's cannot go unnoticed.
std::string Number(std::uint64_t number) {
  std::string bytes;
  for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(number >> shift);
  return bytes;
}

std::string Text(const std::string& text) { return Number(text.size()) + text; }

std::string Mode(mode_t mode, const std::string& extended = Number(0)) {
  return Number(mode) + Number(1000) + Number(50) + Number(1'700'000'000) + Number(123'456'789) + extended;
}

std::string Format1Sample() {
  const std::string records = "T" + Text("workspace") + "X" + Text("removed") + "D" + Text("folder") +  //
                              "F" + Text("file") + Number(8) + Number(2) + Number(0) + "ab" + Number(1) + Number(5) +
                              "c" + Number(0) + Mode(0640, Number(1) + Text("user.note") + Text("hello")) +  //
                              "U" + Mode(0750) + "H" + Text("hard") + Text("folder/file") +                  //
                              "S" + Text("soft") + Text("folder") + Mode(0777) +                             //
                              "P" + Text("pipe") + Mode(0600) + "U" + Mode(0755) + "E";
  const std::string index = R"({"format":1,"env":{"A":"b"},"contexts":[{"id":"c"}],"files":{"offset":0,"length":474}})";
  return Number(records.size()) + Number(0xFF1D55FE3A079BD0) + records +  //
         index + Number(index.size()) + Number(0xDEF46D410EC9B757) + "clocheCP";
}

std::string WithTrailer(const std::string& index) {
  return index + Number(index.size()) + Number(ChecksumOf(index)) + "clocheCP";
}

std::string WithSoundChecksums(const std::string& records) {
  const std::string block = Number(records.size()) + Number(ChecksumOf(records)) + records;
  return block + WithTrailer(R"({"format":1,"files":{"offset":0,"length":)" + std::to_string(block.size()) + "}}");
}

TEST(CheckpointFormat, Format1StillRestores) {
  const Scratch scratch;
  scratch.Write("removed/file");
  RestoreInto(scratch, Format1Sample());
  EXPECT_THAT(scratch.Names(), ElementsAre("folder", "hard", "pipe", "soft"));
  EXPECT_EQ(ReadFile(scratch / "soft/file"), std::string("ab\0\0\0c\0\0", 8));
  EXPECT_TRUE(fs::is_fifo(scratch / "pipe"));
  const Fd file = Open(scratch / "hard", O_RDONLY);
  const struct stat status = StatusOf(file.get());
  EXPECT_EQ(std::tuple(status.st_mode, status.st_nlink, status.st_uid, status.st_gid, status.st_mtim.tv_nsec),
            std::tuple(S_IFREG | 0640U, 2U, 1000U, 50U, 123'456'789));
  std::string note(5, '\0');
  EXPECT_EQ(::fgetxattr(file.get(), "user.note", note.data(), note.size()), 5);
  EXPECT_EQ(note, "hello");
  const CheckpointIndex index = ReadIndex(FileHolding(Format1Sample()).get(), 0);
  EXPECT_EQ(index.environment, (StringMap{{"A", "b"}}));
  EXPECT_EQ(Serialize(index.contexts), R"([{"id":"c"}])");
}

TEST(CheckpointFormat, AnyChangedByteAndAnyCutIsFoundBeforeAFileIsTouched) {
  const Scratch scratch;
  const std::string sample = Format1Sample();
  for (std::size_t at = 0; at < sample.size(); ++at) {
    std::string changed = sample;
    changed[at] ^= 1;
    EXPECT_THAT([&] { RestoreInto(scratch, changed); }, ThrowsMessage<Error>(HasSubstr("is damaged"))) << at;
    EXPECT_THAT([&] { RestoreInto(scratch, sample.substr(0, at)); }, ThrowsMessage<Error>(HasSubstr("is damaged")))
        << at;
  }
  EXPECT_THAT(scratch.Names(), ElementsAre());
}

TEST(CheckpointFormat, ALaterFormatIsRefusedAsSuch) {
  EXPECT_THAT([] { ReadIndex(FileHolding(WithTrailer(R"({"format":2})")).get(), 0); },
              ThrowsMessage<Error>(HasSubstr("later version")));
}

TEST(CheckpointFormat, AnIndexThatMakesNoSenseIsRefused) {
  for (const char* index : {"[", "{}", R"({"format":1})", R"({"format":1,"files":{"offset":0,"length":1}})",
                            R"({"format":1,"env":{"=":""},"files":{"offset":0,"length":0}})"}) {
    EXPECT_THAT([&] { ReadIndex(FileHolding(WithTrailer(index)).get(), 0); },
                ThrowsMessage<Error>(HasSubstr("is damaged")))
        << index;
  }
}

TEST(CheckpointFormat, RecordsThatMakeNoSenseAreRefused) {
  const std::string tree = "T" + Text("workspace");
  const std::string end = "U" + Mode(0755) + "E";
  const std::string file = "F" + Text("file") + Number(2);
  for (const std::string& records : {
           "T" + Text("unknown") + end,
           end,
           tree,
           tree + "U" + Mode(0755) + end,
           tree + end + "E",
           tree + "?" + Text("name") + end,
           tree + "P" + Text("") + Mode(0600) + end,
           tree + "P" + Text("..") + Mode(0600) + end,
           tree + "P" + Text("a/b") + Mode(0600) + end,
           tree + "P" + Text(std::string(256, 'n')) + Mode(0600) + end,
           tree + "P" + Text("pipe") + Mode(010000) + end,
           tree + "H" + Text("link") + Text("../missing") + end,
           tree + "S" + Text("link") + Text("") + Mode(0777) + end,
           tree + file + Number(1) + Number(2) + "a" + Number(0) + Mode(0600) + end,
           tree + file + Number(1) + Number(0) + "a" + Number(1) + Number(0) + "b" + Number(0) + Mode(0600) + end,
           tree + file + Number(0) + Mode(0600, Number(1) + Text("trusted.note") + Text("")) + end,
       }) {
    const Scratch scratch;
    EXPECT_THAT([&] { RestoreInto(scratch, WithSoundChecksums(records)); },
                ThrowsMessage<Error>(HasSubstr("is damaged")))
        << testing::PrintToString(records);
  }
}

// Two contexts, each with its own name for its variables.
struct TwoContexts : SavableContexts {
  bool Quiet() override { return quiet; }

  json::array SaveContexts(Channel&, SectionWriter& writer, bool, json::array& left_out) override {
    json::array offsets;
    for (const char* name : {"one", "two"}) {
      writer.Begin();
      writer.Write(name);
      offsets.push_back(writer.End().offset);
    }
    left_out.resize(1001);
    return offsets;
  }

  void RestoreContexts(StoredCheckpoint checkpoint, const std::string&, bool) override {
    given = std::move(checkpoint);
  }
  void KeepCheckpoint(StoredCheckpoint checkpoint) override { given = std::move(checkpoint); }

  bool quiet = true;
  StoredCheckpoint given;
};

struct Sandbox : LoneChannel {
  Reply Call(Reply (Checkpoints::*call)(Channel&, const Fields&), const json::object& request) {
    return (checkpoints.*call)(channel, Fields(request));
  }

  void Hand(const std::string& agents_part) const {
    const Fd file = FileHolding(std::string(kSectionAlignment, 'h') + agents_part);
    ASSERT_TRUE(SendPacket(door.second.get(), BytesOf('c'), std::array{file.get()}));
  }

  Scratch workspace;
  Settings settings{{{"IMAGE", "image"}}};
  TwoContexts contexts;
  std::pair<Fd, Fd> door = MakeSocketPair(SOCK_SEQPACKET);
  Checkpoints checkpoints{settings, contexts, door.first.get(), AsWorkspace(workspace)};
};

const json::object kHanded{{"offset", kSectionAlignment}, {"at_ms", 7}, {"cause", "fork"}};

TEST(Checkpoints, WhatOneSandboxSavesAnotherRestoresFromTheNewestDescriptor) {
  Sandbox first;
  first.workspace.Write("file", "content");
  first.settings.Configure({{"A", "saved"}, {"B", "saved"}}, false, {{"OLD_DEFAULT", "1"}});
  std::string bytes;
  std::thread server([&] {
    while (!bytes.ends_with("clocheCP")) bytes += first.peer.Receive().payload;
  });
  const Reply reply = first.Call(&Checkpoints::Save, {});
  server.join();
  EXPECT_EQ(reply->at("left_out").as_array().size(), 1000);

  Sandbox second;
  second.settings.Configure({{"B", "new"}}, false, {{"A", "default"}, {"IMAGE", "default"}});
  second.Hand(Format1Sample());
  second.Hand(bytes);
  second.Call(&Checkpoints::Restore, kHanded);
  EXPECT_THAT(second.workspace.Names(), ElementsAre("file"));
  EXPECT_EQ(second.settings.chosen_environment(), (StringMap{{"A", "saved"}, {"B", "new"}}));
  EXPECT_THAT(second.settings.EnvironmentFor({}),
              testing::IsSupersetOf(StringMap{{"A", "saved"}, {"IMAGE", "default"}}));
  const StoredCheckpoint& given = second.contexts.given;
  EXPECT_EQ(given.at_ms, 7);
  ASSERT_EQ(Serialize(given.contexts), "[0,65536]");
  std::string section(3, '\0');
  ReadExactly(given.file->get(), given.base + kSectionAlignment, section);
  EXPECT_EQ(section, "two");
}

TEST(Checkpoints, KeepingOneChangesNoFileAndNeedsADescriptorEachTime) {
  Sandbox sandbox;
  sandbox.Hand(Format1Sample());
  sandbox.Call(&Checkpoints::Keep, kHanded);
  EXPECT_EQ(Serialize(sandbox.contexts.given.contexts), R"([{"id":"c"}])");
  EXPECT_THAT(sandbox.workspace.Names(), ElementsAre());
  EXPECT_EQ(CodeOf([&] { sandbox.Call(&Checkpoints::Keep, kHanded); }), Code::kFailedPrecondition);
}

TEST(Checkpoints, ASaveStopsIfTheSandboxHadToBeQuietOrTheChannelCloses) {
  Sandbox sandbox;
  sandbox.contexts.quiet = false;
  sandbox.channel.MarkClosed();
  EXPECT_EQ(CodeOf([&] { sandbox.Call(&Checkpoints::Save, {{"only_if_quiet", true}}); }), Code::kFailedPrecondition);
  EXPECT_THROW(sandbox.Call(&Checkpoints::Save, {}), ChannelClosed);
}

}  // namespace
}  // namespace cloche::agent
