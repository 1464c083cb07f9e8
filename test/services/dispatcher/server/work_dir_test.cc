#include <filesystem>
#include <fstream>

#include "feedline/dispatcher.h"
#include "services/journal/store.h"
#include "support/sockets.h"
#include "support/temp_folder.h"
#include "support/testing.h"

namespace feedline {
namespace {

class WorkDirTest : public testing::Test {
 protected:
  using Perms = std::filesystem::perms;

  static bool IsPrivate(const std::filesystem::path& path) {
    return (std::filesystem::status(path).permissions() & ~Perms::owner_all) == Perms::none;
  }

  absl::StatusOr<std::unique_ptr<DispatcherServer>> Open() const {
    return NewDispatcherServer({.work_dir = work_dir_});
  }

  const TempFolder folder_;
  const std::filesystem::path work_dir_ = folder_.path() / "state";
  const std::filesystem::path database_ = work_dir_ / FolderStore::kDatabaseName;
};

TEST_F(WorkDirTest, IsMadePrivateWhenNewAndWhenLeftOpenByAnEarlierRun) {
  for (int run = 0; run < 2; ++run) {
    const auto dispatcher = Must(Open());
    EXPECT_TRUE(std::filesystem::exists(database_));
    EXPECT_TRUE(IsPrivate(work_dir_));
    std::filesystem::permissions(work_dir_, Perms::all);
    for (const auto& file : std::filesystem::directory_iterator(work_dir_)) {
      EXPECT_TRUE(IsPrivate(file)) << file;
      std::filesystem::permissions(file, Perms::all);
    }
  }
}

TEST_F(WorkDirTest, AFolderWithOtherUsesKeepsItsPermissions) {
  std::filesystem::create_directory(work_dir_);
  std::filesystem::permissions(work_dir_, Perms::all);
  std::ofstream(work_dir_ / "notes") << "shared";
  EXPECT_TRUE(IsOk(Open()));
  EXPECT_EQ(std::filesystem::status(work_dir_).permissions(), Perms::all);
  EXPECT_TRUE(IsPrivate(database_));

  if (chown(database_.c_str(), kNobody, kNobody) != 0 || geteuid() != 0) return;
  EXPECT_TRUE(Fails(Open(), Code::kFailedPrecondition, "belongs to another user"));
}

}  // namespace
}  // namespace feedline
