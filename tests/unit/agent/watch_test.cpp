#include <gmock/gmock.h>
#include <sys/inotify.h>

#include "agent/files/upload.hpp"
#include "agent/watch/changed_files.hpp"
#include "base/text.hpp"
#include "support.hpp"

namespace cloche::agent {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

// The loop never runs, so events are read only where a test asks for them.
class WatchTest : public testing::Test {
 protected:
  ~WatchTest() override {
    const auto lock = inotify_.CatchUp();
    tree_.reset();
  }

  void Watch(bool recursive) {
    const auto lock = inotify_.CatchUp();
    tree_.emplace(inotify_, TreeWatch::Rules{
                                .top = scratch_.path(),
                                .user = ActingAs::Agent(),
                                .descend_into = [recursive](std::string_view) { return recursive; },
                                .on_change = [this](const auto& path, auto mask) { changes_.emplace_back(path, mask); },
                                .on_loss = [](TreeWatch::Loss) { ADD_FAILURE() << "changes were lost"; },
                            });
  }

  std::vector<std::pair<std::string, std::uint32_t>> TakeChanges() {
    const auto lock = inotify_.CatchUp();
    return std::exchange(changes_, {});
  }

  void Put(const std::string& name) const {
    Upload upload(scratch_ / name, {{"key", "value"}});
    upload.Write("content");
    upload.Commit();
  }

  std::vector<std::string> ChangedBy(const std::function<void()>& work) {
    ChangedFiles::Recording recording(changed_files_);
    work();
    const ChangedFiles::Summary summary = recording.Finish();
    omitted_ = summary.omitted;
    std::vector<std::string> names;
    for (const json::value& file : summary.files) {
      names.push_back(Fields::Of(file, "file").String("path").substr(scratch_.path().size() + 1));
    }
    return names;
  }

  Scratch scratch_;
  Loop loop_;
  Fd fd_{::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)};
  Inotify inotify_{loop_, fd_.get()};
  ChangedFiles changed_files_{inotify_, scratch_.path()};
  std::size_t omitted_ = 0;
  std::vector<std::pair<std::string, std::uint32_t>> changes_;
  std::optional<TreeWatch> tree_;
};

TEST_F(WatchTest, AnUploadLooksLikeAPlainWrite) {
  Watch(false);
  Put("file");
  EXPECT_THAT(TakeChanges(), ElementsAre(Pair("file", IN_CREATE), Pair("file", IN_ATTRIB), Pair("file", IN_MODIFY)));
  Put("file");
  EXPECT_THAT(TakeChanges(), ElementsAre(Pair("file", IN_MODIFY)));
}

TEST_F(WatchTest, WhatANewDirectoryAlreadyHoldsIsReported) {
  Watch(true);
  scratch_.Write("a/b/file");
  EXPECT_THAT(TakeChanges(), ElementsAre(Pair("a", IN_CREATE | IN_ISDIR), Pair("a/b", IN_CREATE | IN_ISDIR),
                                         Pair("a/b/file", IN_CREATE)));
}

TEST_F(WatchTest, OnlyARecursiveWatchLooksBelow) {
  scratch_.Write("below/file");
  Watch(false);
  scratch_.Write("below/other");
  EXPECT_THAT(TakeChanges(), IsEmpty());
  Watch(true);
  scratch_.Write("below/third");
  EXPECT_THAT(TakeChanges(), ElementsAre(Pair("below/third", IN_CREATE)));
}

TEST_F(WatchTest, ADirectoryIsFollowedToItsNewNameAndNotOutOfTheTree) {
  const Scratch outside;
  scratch_.Write("old/inner/file");
  Watch(true);
  fs::rename(scratch_ / "old", scratch_ / "new");
  TakeChanges();
  scratch_.Write("new/inner/second");
  EXPECT_THAT(TakeChanges(), ElementsAre(Pair("new/inner/second", IN_CREATE)));
  fs::rename(scratch_ / "new", outside / "gone");
  outside.Write("gone/inner/third");
  EXPECT_THAT(TakeChanges(), ElementsAre(Pair("new", IN_MOVED_FROM | IN_ISDIR)));
}

TEST_F(WatchTest, EndingOneWatchLeavesAnotherOfTheSameDirectory) {
  Watch(true);
  EXPECT_THAT(ChangedBy([&] {
                {
                  const auto lock = inotify_.CatchUp();
                  tree_.reset();
                }
                scratch_.Write("file");
              }),
              ElementsAre("file"));
}

TEST_F(WatchTest, ARunIsCreditedWithTheRegularFilesThatItLeftChanged) {
  for (const char* name : {"untouched", "deep/rewritten", "renamed"}) scratch_.Write(name, "1");
  const auto work = [&] {
    for (const char* name : {"deep/rewritten", "new/dir/file", "brief", "__pycache__/m.pyc", "cloche-output-1.txt"}) {
      scratch_.Write(name, "2");
    }
    fs::remove(scratch_ / "brief");
    fs::rename(scratch_ / "renamed", scratch_ / "target");
    fs::create_symlink("untouched", scratch_ / "link");
  };
  EXPECT_THAT(ChangedBy(work), ElementsAre("deep/rewritten", "new/dir/file", "target"));
}

TEST_F(WatchTest, ChangesBetweenRunsBelongToNeither) {
  EXPECT_THAT(ChangedBy([] {}), IsEmpty());
  Put("uploads/data.csv");
  EXPECT_THAT(ChangedBy([&] { scratch_.Write("uploads/result"); }), ElementsAre("uploads/result"));
}

TEST_F(WatchTest, ALongListIsCutAndTheRestCounted) {
  const auto work = [&] {
    for (std::size_t index = 0; index < ChangedFiles::kMostListed + 5; ++index) scratch_.Write(std::to_string(index));
  };
  EXPECT_EQ(ChangedBy(work).size(), ChangedFiles::kMostListed);
  EXPECT_EQ(omitted_, 5);
}

TEST_F(WatchTest, AfterAnOverflowTheListComesFromAScanAndWatchingResumes) {
  scratch_.Write("untouched");
  // Past the tick of the clock that stamps files.
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  const int queue_size = ParseNumber<int>(Trim(ReadFile("/proc/sys/fs/inotify/max_queued_events"))).value();
  const auto work = [&] {
    const std::array files{Open(scratch_ / "a", O_CREAT | O_WRONLY, 0644),
                           Open(scratch_ / "b", O_CREAT | O_WRONLY, 0644)};
    for (int writes = 0; writes <= queue_size; ++writes) WriteAll(files[writes % 2].get(), "x");
    scratch_.Write("unheard/file");
  };
  EXPECT_THAT(ChangedBy(work), ElementsAre("a", "b", "unheard/file"));
  EXPECT_THAT(ChangedBy([&] { scratch_.Write("unheard/second"); }), ElementsAre("unheard/second"));
}

}  // namespace
}  // namespace cloche::agent
