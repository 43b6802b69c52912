#include "launcher/cgroup_host.hpp"

#include <gtest/gtest.h>

#include "base/error.hpp"

namespace cloche::launcher {
namespace {

TEST(Cgroups, AreFoundOnAV2Host) {
  const auto found = LocateCgroups("35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n",
                                   "0::/system.slice/a:b.service\n");
  ASSERT_EQ(found.size(), 1U);
  EXPECT_TRUE(found[0].v2);
  EXPECT_EQ(found[0].path, "/sys/fs/cgroup/system.slice/a:b.service");
}

TEST(Cgroups, AreFoundInAV1ContainerThatSeesOnlyItsOwnBranch) {
  const auto found = LocateCgroups(
      "1 0 0:1 /box /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
      "2 0 0:2 /box /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
      "3 0 0:3 /other /mnt/memory rw - cgroup cgroup rw,memory\n"
      "4 0 0:3 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
      "4:memory:/box/inner\n3:cpuset:/box\n2:cpu,cpuacct:/box\n");
  ASSERT_EQ(found.size(), 2U);
  EXPECT_EQ(found[0].path, "/sys/fs/cgroup/cpu,cpuacct");
  EXPECT_TRUE(found[0].Has("cpuacct"));
  EXPECT_EQ(found[1].path, "/sys/fs/cgroup/memory/inner");
}

TEST(Cgroups, AMissingControllerIsRefusedUnlessWaivedByName) {
  const std::vector<Cgroup> own{{testing::TempDir(), true, {"freezer", "cpu", "memory"}}};
  EXPECT_THROW(RequireControllers(own, {}), Error);
  EXPECT_THROW(RequireControllers(own, {"memory"}), Error);
  EXPECT_NO_THROW(RequireControllers(own, {"pids"}));
}

}  // namespace
}  // namespace cloche::launcher
