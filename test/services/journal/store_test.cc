#include "services/journal/store.h"

#include <fstream>
#include <iterator>
#include <map>
#include <string>

#include "services/journal/sqlite.h"
#include "support/temp_folder.h"
#include "support/testing.h"

namespace feedline {
namespace {

class StoreTest : public testing::Test {
 protected:
  using Texts = std::map<std::string, std::string>;

  absl::StatusOr<std::unique_ptr<FolderStore>> Open(const std::filesystem::path& folder) {
    return FolderStore::Open(folder, [this](const Records& records) {
      loaded_.clear();
      for (const auto& [key, value] : records) loaded_[key] = *value;
      return absl::OkStatus();
    });
  }

  static void Put(Store& store, const std::string& key, const std::string& value) {
    ASSERT_TRUE(IsOk(store.Commit({{key, std::make_shared<std::string>(value)}})));
  }

  // Leaves in folder_ what a dispatcher would if it were killed.
  void MakeCrashedState() {
    const TempFolder live;
    const auto store = Must(Open(live.path()));
    for (int i = 0; i < 9; ++i) Put(*store, std::to_string(i), std::string(3000, 'v'));
    std::filesystem::copy(live.path(), folder_);
  }

  Texts Files() const {
    Texts files;
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
      std::ifstream file(entry.path());
      files[entry.path()] =
          entry.is_directory() ? "" : std::string(std::istreambuf_iterator<char>(file), {});
    }
    return files;
  }

  testing::AssertionResult IsRefusedUnchanged(Code code, std::string_view phrase) {
    const Texts before = Files();
    testing::AssertionResult refused = Fails(Open(folder_), code, phrase);
    return Files() == before ? refused : testing::AssertionFailure() << "the files changed";
  }

  void FlipByte(const std::string& name, size_t offset) const {
    const auto flipped = static_cast<char>(~Files().at(folder_ / name).at(offset));
    std::fstream(folder_ / name).seekp(static_cast<std::streamoff>(offset)).put(flipped);
  }

  const TempFolder temp_;
  const std::filesystem::path folder_ = temp_.path() / "a 'state'?#";
  const std::filesystem::path database_ = folder_ / FolderStore::kDatabaseName;
  Texts loaded_;
};

TEST_F(StoreTest, KeepsAnyBytesOfAnyLengthAndShrinksWhenTheyGo) {
  const std::string odd_key("../\0key", 7);
  const std::string long_value = std::string(size_t{17} << 20U, 'a') + "end";
  Put(*Must(Open(folder_)), odd_key, long_value);
  Put(*Must(Open(folder_)), "empty", "");
  EXPECT_TRUE(loaded_ == Texts({{odd_key, long_value}}));
  ASSERT_TRUE(IsOk(Must(Open(folder_))->Commit({{odd_key, nullptr}})));
  Must(Open(folder_));
  EXPECT_EQ(loaded_, Texts({{"empty", ""}}));
  EXPECT_LT(std::filesystem::file_size(database_), 50'000);
}

TEST_F(StoreTest, RecoversWhatACrashLeftInTheLog) {
  MakeCrashedState();
  Must(Open(folder_));
  EXPECT_EQ(loaded_.size(), 9);
}

TEST_F(StoreTest, SecondUserIsRefusedUntilTheFirstHasGone) {
  auto first = Must(Open(folder_));
  EXPECT_TRUE(IsRefusedUnchanged(Code::kFailedPrecondition, "Another dispatcher is using"));
  first.reset();
  EXPECT_TRUE(IsOk(Open(folder_)));
}

TEST_F(StoreTest, NewerFormatIsRefused) {
  Must(Open(folder_));
  ASSERT_TRUE(IsOk(Must(Sqlite::Open(database_))->Run("PRAGMA user_version = 2")));
  EXPECT_TRUE(
      IsRefusedUnchanged(Code::kFailedPrecondition, "format version 2, from a newer Feedline"));
}

TEST_F(StoreTest, DamagedLogDoesNotPassForAnEarlierState) {
  MakeCrashedState();
  FlipByte("dispatcher.db-wal", std::filesystem::file_size(folder_ / "dispatcher.db-wal") / 2);
  EXPECT_TRUE(IsRefusedUnchanged(Code::kDataLoss, "says that 9 were made"));
}

TEST_F(StoreTest, DamagedEmptiedOrMissingFileIsRefused) {
  Put(*Must(Open(folder_)), "key", "needle");
  FlipByte(FolderStore::kDatabaseName, Files().at(database_).find("needle"));
  EXPECT_TRUE(IsRefusedUnchanged(Code::kDataLoss, "checksum"));
  for (const int size : {5000, 10, 0}) {
    std::filesystem::resize_file(database_, size);
    EXPECT_TRUE(IsRefusedUnchanged(Code::kDataLoss, "is damaged")) << size;
  }
  std::filesystem::remove(database_);
  EXPECT_TRUE(IsRefusedUnchanged(Code::kDataLoss, "missing"));
}

TEST_F(StoreTest, OtherProgramsFilesAreRefused) {
  std::filesystem::create_directories(folder_);
  ASSERT_TRUE(IsOk(Must(Sqlite::Open(database_))->Run("CREATE TABLE other (x)")));
  EXPECT_TRUE(IsRefusedUnchanged(Code::kDataLoss, "Feedline did not write it"));
  std::filesystem::create_directory(folder_ / "tf_data_dispatcher_journal");
  EXPECT_TRUE(IsRefusedUnchanged(Code::kFailedPrecondition, "journal of TensorFlow's dispatcher"));
  EXPECT_TRUE(Fails(Open(database_), Code::kFailedPrecondition, "must be a folder"));
  EXPECT_TRUE(Fails(Open("scheme://bucket/state"), Code::kInvalidArgument, "URL"));
}

}  // namespace
}  // namespace feedline
