#include "services/snapshot/coordinator/confinement.h"

#include <filesystem>

#include "support/temp_folder.h"
#include "support/testing.h"

namespace feedline::snapshot {
namespace {

TEST(ConfinementTest, OnlyPathsThatReallyLeadBelowTheRootPass) {
  const TempFolder folder;
  const std::string top = folder.path();
  const std::string root = top + "/root";
  std::filesystem::create_directory(root);
  std::filesystem::create_directory_symlink(top, root + "/out");
  std::filesystem::create_directory_symlink(root, top + "/alias");
  std::filesystem::create_directory_symlink(top + "/later", root + "/dangling");
  std::filesystem::create_directory_symlink("loop", root + "/loop");
  for (const std::string& given : {root, root + "/", top + "/alias", "file://" + root}) {
    for (const std::string& path :
         {root + "/a", root + "//a/./b/", "file://" + root + "/a", top + "/alias/a", root + "/..a"})
      EXPECT_TRUE(IsOk(CheckConfined(path, given))) << path;
    for (const std::string& path :
         {root, root + "/.", root + "2/a", root + "/../a", root + "/new/../../a", root + "/out/a",
          root.substr(1) + "/a", "test://" + root + "/a", "file://" + top + "/a",
          "file://" + root + "/out/a", "file://host" + top + "/a", "FILE://" + root + "/a",
          root + "/dangling", root + "/dangling/a", root + "/loop/a"})
      EXPECT_TRUE(Fails(CheckConfined(path, given), Code::kPermissionDenied)) << path;
  }
  EXPECT_TRUE(IsOk(CheckConfined("test://bucket/root/a", "test://bucket/root")));
  for (const char* path :
       {"test://bucket/root2/a", "test://bucket/root/../a", "/test:/bucket/root/a",
        "test:///bucket/root/a", "other://bucket/root/a"})
    EXPECT_TRUE(Fails(CheckConfined(path, "test://bucket/root"), Code::kPermissionDenied)) << path;
}

}  // namespace
}  // namespace feedline::snapshot
