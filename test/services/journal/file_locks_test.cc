#include "services/journal/file_locks.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <sstream>
#include <thread>

#include "services/journal/store.h"
#include "support/temp_folder.h"
#include "support/testing.h"

namespace feedline {
namespace {

absl::Status CheckMounted(const std::string& folder, const std::string& more_mounts) {
  std::istringstream mounts("/dev/vda / ext4 rw 0 0\n" + more_mounts);
  return CheckLocksAreShared(folder, mounts);
}

TEST(FileLocksTest, MountThatKeepsLocksToOneMachineIsRefused) {
  for (const auto& [how, option] : {std::pair("nfs rw,nolock,local_lock=all", "'nolock'"),
                                    std::pair("nfs4 rw,local_lock=posix", "'local_lock=posix'"),
                                    std::pair("lustre rw,localflock", "'localflock'")}) {
    const std::string mount = absl::StrCat("server:/ /my\\040data ", how, " 0 0\n");
    EXPECT_TRUE(Fails(CheckMounted("/my data/work", mount), Code::kFailedPrecondition, option));
    EXPECT_TRUE(IsOk(CheckMounted("/my database", mount)));
    EXPECT_TRUE(IsOk(CheckMounted("/my data/work", mount + "a /my\\040data/work ext4 rw 0 0\n")));
  }
  for (const char* how : {"nfs rw,local_lock=none", "nfs rw,local_lock=flock", "lustre rw,flock"})
    EXPECT_TRUE(IsOk(CheckMounted("/data", absl::StrCat("server:/ /data ", how, " 0 0\n"))));
}

// From now on, each lock that this thread asks for fails with `error`.
bool BreakLocksOfThisThread(uint32_t error) {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 0, 3),
                         BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_SETLK, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program = {std::size(steps), steps};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

// NFS without its lock service gives the first error, and Lustre with noflock the second.
TEST(FileLocksTest, FileSystemWithoutLocksIsBlamedForThat) {
  for (const uint32_t error : {ENOLCK, ENOSYS}) {
    const TempFolder folder;
    std::thread([&] {
      if (!BreakLocksOfThisThread(error)) GTEST_SKIP() << "needs seccomp";
      const auto opened =
          FolderStore::Open(folder.path(), [](const Records&) { return absl::OkStatus(); });
      EXPECT_TRUE(Fails(opened, Code::kFailedPrecondition, "cannot lock files"));
    }).join();
  }
}

}  // namespace
}  // namespace feedline
