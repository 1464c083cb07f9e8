#include "services/worker/server/placement.h"

#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "support/testing.h"

namespace feedline {
namespace {

// On a pretend machine with the addresses 10.0.0.2 and 10.9.9.9. Nothing here touches a network.
absl::StatusOr<std::string> Place(const std::string& dispatcher, const std::string& host,
                                  const std::string& worker_address) {
  const Network network{
      .resolve = [](const std::string& name) -> absl::StatusOr<std::string> {
        const std::map<std::string, std::string> names = {
            {"localhost", "127.0.0.1"}, {"own-name", "127.0.1.1"}, {"far", "10.0.0.1"}};
        if (name == "unpublished") return absl::NotFoundError("cannot resolve");
        return names.contains(name) ? names.at(name) : name;
      },
      .interface_toward = [](const std::string&) { return "10.0.0.2"; },
      .is_own =
          [](const std::string& ip) {
            return IsLoopback(ip) || ip == "10.0.0.2" || ip == "10.9.9.9";
          }};
  const auto placement =
      PlaceWorker({.worker_address = worker_address, .host = host}, {dispatcher, 5050}, network);
  if (!placement.ok()) return placement.status();
  return absl::StrCat(placement->listen_ip, " as ", placement->AddressFor(7));
}

TEST(PlacementTest, FollowsTheDispatcherByDefault) {
  EXPECT_EQ(Must(Place("localhost", "", "")), "127.0.0.1 as localhost:7");
  EXPECT_EQ(Must(Place("0.0.0.0", "", "")), "127.0.0.1 as localhost:7");
  EXPECT_EQ(Must(Place("far", "", "")), "10.0.0.2 as 10.0.0.2:7");
  EXPECT_TRUE(Fails(Place("unpublished", "", ""), Code::kUnavailable));
}

TEST(PlacementTest, AdvertisesWhatHostAllows) {
  EXPECT_EQ(Must(Place("far", "0.0.0.0", "")), "0.0.0.0 as 10.0.0.2:7");
  EXPECT_EQ(Must(Place("far", "10.9.9.9", "")), "10.9.9.9 as 10.9.9.9:7");
  EXPECT_EQ(Must(Place("localhost", "::1", "")), "::1 as [::1]:7");
}

TEST(PlacementTest, ListensWhereTheAdvertisedAddressLeads) {
  EXPECT_EQ(Must(Place("far", "", "10.9.9.9:%port%")), "10.9.9.9 as 10.9.9.9:7");
  EXPECT_EQ(Must(Place("far", "", "unpublished:80")), "10.0.0.2 as unpublished:80");
  EXPECT_EQ(Must(Place("far", "", "localhost:%port%")), "127.0.0.1 as localhost:7");
  EXPECT_EQ(Must(Place("far", "", "own-name:%port%")), "10.0.0.2 as own-name:7");
}

TEST(PlacementTest, RefusesAnAddressThatNobodyCouldReach) {
  EXPECT_TRUE(
      Fails(Place("localhost", "", "own-name:%port%"), Code::kInvalidArgument, "on loopback"));
  EXPECT_TRUE(Fails(Place("localhost", "", "10.0.0.2:%port%"), Code::kInvalidArgument,
                    "listens on loopback"));
  EXPECT_TRUE(Fails(Place("far", "localhost", "unpublished:80"), Code::kInvalidArgument,
                    "listens on loopback"));
  EXPECT_TRUE(Fails(Place("far", "10.0.0.2", "localhost:%port%"), Code::kInvalidArgument,
                    "only on 10.0.0.2"));
}

}  // namespace
}  // namespace feedline
