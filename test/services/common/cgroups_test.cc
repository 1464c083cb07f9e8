#include "services/common/cgroups.h"

#include <cmath>
#include <fstream>
#include <string>

#include "support/temp_folder.h"
#include "support/testing.h"

namespace feedline {
namespace {

class CgroupsTest : public testing::Test {
 protected:
  void Put(const std::string& name, const std::string& text) {
    const std::filesystem::path file = root_.path() / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text << '\n';
  }

  CgroupLimits Read() const { return CgroupLimits::Read(root_.path()); }

  const TempFolder root_;
};

TEST_F(CgroupsTest, NothingToReadSetsNoLimit) {
  EXPECT_EQ(Read().memory_bytes, UINT64_MAX);
  EXPECT_TRUE(std::isinf(Read().cpus));
}

TEST_F(CgroupsTest, ASlurmTaskHasItsJobsLimitsInVersionTwo) {
  Put("proc/self/mountinfo",
      "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
      "31 25 0:26 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate");
  Put("proc/self/cgroup", "0::/slurm/job_7/step_0/task_0");
  Put("sys/fs/cgroup/slurm/memory.max", "9000");
  Put("sys/fs/cgroup/slurm/job_7/memory.max", "4000");
  Put("sys/fs/cgroup/slurm/job_7/cpu.max", "250000 100000");
  Put("sys/fs/cgroup/slurm/job_7/step_0/task_0/memory.max", "max");
  Put("sys/fs/cgroup/slurm/job_7/step_0/task_0/cpu.max", "max 100000");
  Put("sys/fs/cgroup/slurm/job_8/memory.max", "10");
  EXPECT_EQ(Read().memory_bytes, 4000);
  EXPECT_EQ(Read().cpus, 2.5);
  Put("sys/fs/cgroup/slurm/job_7/step_0/memory.high", "3000");
  EXPECT_EQ(Read().memory_bytes, 3000);
}

TEST_F(CgroupsTest, EachControllerHasAPathOfItsOwnInVersionOne) {
  Put("proc/self/mountinfo",
      "33 32 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
      "34 32 0:28 / /sys/fs/cgroup/cpu,cpuacct rw shared:3 - cgroup cgroup rw,cpu,cpuacct\n"
      "35 32 0:29 / /mnt/my\\040memory rw - cgroup cgroup rw,memory");
  Put("proc/self/cgroup", "5:cpuset:/other\n4:memory:/job/step\n2:cpu,cpuacct:/pod/box\n0::/");
  Put("sys/fs/cgroup/cpu,cpuacct/other/cpu.cfs_quota_us", "1000");
  Put("sys/fs/cgroup/cpu,cpuacct/other/cpu.cfs_period_us", "100000");
  Put("sys/fs/cgroup/cpu,cpuacct/pod/cpu.cfs_quota_us", "150000");
  Put("sys/fs/cgroup/cpu,cpuacct/pod/cpu.cfs_period_us", "50000");
  Put("sys/fs/cgroup/cpu,cpuacct/pod/box/cpu.cfs_quota_us", "-1");
  Put("sys/fs/cgroup/cpu,cpuacct/pod/box/cpu.cfs_period_us", "100000");
  Put("mnt/my memory/job/memory.limit_in_bytes", "4096");
  Put("mnt/my memory/job/step/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(Read().memory_bytes, 4096);
  EXPECT_EQ(Read().cpus, 3);
}

TEST_F(CgroupsTest, AContainerSeesItsOwnCgroupAtTheTopOfTheMount) {
  Put("proc/self/mountinfo",
      "34 32 0:28 /docker/a /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n"
      "35 32 0:29 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
      "36 32 0:29 /docker/b /neighbour ro - cgroup cgroup rw,memory");
  Put("proc/self/cgroup", "4:memory:/docker/a\n2:cpu:/docker/a");
  Put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000");
  Put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  Put("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192");
  Put("sys/fs/cgroup/memory/memory.stat", "rss 1\nhierarchical_memory_limit 4096");
  Put("neighbour/memory.limit_in_bytes", "10");
  EXPECT_EQ(Read().memory_bytes, 4096);
  EXPECT_EQ(Read().cpus, 0.5);
}

}  // namespace
}  // namespace feedline
