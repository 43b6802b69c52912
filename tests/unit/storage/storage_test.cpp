#include <gmock/gmock.h>
#include <sqlite3.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/random.hpp"
#include "storage/checkpoints.hpp"
#include "storage/records.hpp"

namespace cloche::storage {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Storage : public testing::Test {
 protected:
  void SetUp() override { fs::create_directory(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  void Write(const Checkpoints& store, const std::string& content, const std::string& name) {
    CheckpointDraft draft(store, {"image-1", Time(std::chrono::milliseconds(5)), false});
    draft.Append(content);
    draft.Finish();
    if (!name.empty()) draft.Commit(name);
  }

  fs::path folder_ = fs::path(testing::TempDir()) / NewId();
};

std::string ContentOf(const Checkpoint& checkpoint) {
  return ReadAll(checkpoint.file->get()).substr(kCheckpointHeaderSize);
}

TEST_F(Storage, ADraftThatIsNotCommittedLeavesTheEarlierCheckpoint) {
  const Checkpoints store(folder_, 0);
  Write(store, "first", "a");
  Write(store, "second", "");
  const Checkpoint read = store.Open("a");
  EXPECT_EQ(ContentOf(read), "first");
  EXPECT_EQ(read.info.image, "image-1");
  EXPECT_FALSE(read.info.has_variables);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
}

TEST_F(Storage, ACheckpointThatWasCutShortIsRefused) {
  const Checkpoints store(folder_, 0);
  Write(store, "whole", "a");
  fs::resize_file(folder_ / "a.checkpoint", kCheckpointHeaderSize + 4);
  EXPECT_THAT([&] { return store.Open("a"); }, ThrowsMessage<Error>(HasSubstr("damaged")));
}

TEST_F(Storage, ACheckpointDoesNotTakeTheDisksReserve) {
  EXPECT_THAT([&] { Write(Checkpoints(folder_, INT64_MAX), "x", "a"); },
              ThrowsMessage<Error>(HasSubstr("short of disk")));
  EXPECT_TRUE(fs::is_empty(folder_));
}

TEST_F(Storage, RecordsOfALaterFormatAreRefusedAndLeftAlone) {
  const std::string path = folder_ / kRecordsFile;
  Records(path).Put(Table::kSandboxes, "id", "it's text");
  EXPECT_EQ(Records(path).All(Table::kSandboxes).at("id"), "it's text");
  sqlite3* database = nullptr;
  sqlite3_open(path.c_str(), &database);
  ASSERT_EQ(sqlite3_exec(database, "PRAGMA user_version = 2", nullptr, nullptr, nullptr), SQLITE_OK);
  sqlite3_close(database);
  const std::string before = ReadFile(path);
  EXPECT_THAT([&] { return Records(path); }, ThrowsMessage<Error>(HasSubstr("later release")));
  EXPECT_EQ(ReadFile(path), before);
}

}  // namespace
}  // namespace cloche::storage
