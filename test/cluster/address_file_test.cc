#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <set>
#include <thread>
#include <vector>

#include "cluster/cluster_client.h"
#include "cluster/cluster_files.h"
#include "feedline/dispatcher.h"
#include "feedline/worker.h"
#include "support/temp_folder.h"
#include "support/testing.h"

namespace feedline {
namespace {

// No other test listens here, so that these can choose their ports.
constexpr const char* kOwnHost = "127.0.0.77";

std::unique_ptr<DispatcherServer> StartDispatcher(const DispatcherConfig& config) {
  auto server = Must(NewDispatcherServer(config));
  ABSL_CHECK_OK(server->Start());
  return server;
}

class AddressFileTest : public testing::Test {
 protected:
  TempFolder folder;
  const std::string path = folder.path() / "address";
};

TEST_F(AddressFileTest, WaiterLooksPastAStaleAddress) {
  std::ofstream(path) << "\xEF\xBB\xBF GRPC://127.0.0.77:1\r\n";
  EXPECT_TRUE(
      Fails(AwaitDispatcher({.dispatcher_address_file = path, .timeout = absl::ZeroDuration()}, {}),
            Code::kDeadlineExceeded, "None answers at 127.0.0.77:1."));
  auto waiting = std::async(std::launch::async, [this] {
    return AwaitDispatcher({.dispatcher_address_file = path}, {});
  });
  const auto dispatcher = StartDispatcher({.address_file = path});
  EXPECT_EQ(Must(waiting.get()).port, dispatcher->BoundPort());
}

TEST_F(AddressFileTest, StaleFileDoesNotLeadToAnotherClusterAtItsPort) {
  const DispatcherConfig config{
      .work_dir = folder.path() / "state", .host = kOwnHost, .address_file = path};
  const int port = StartDispatcher(config)->BoundPort();
  const auto other = StartDispatcher({.port = port, .host = kOwnHost});
  EXPECT_TRUE(
      Fails(AwaitDispatcher({.dispatcher_address_file = path, .timeout = absl::ZeroDuration()}, {}),
            Code::kDeadlineExceeded, "is stale"));
  const auto worker =
      Must(NewWorkerServer({.dispatcher_address = Must(ReadAddressFile(path)).ToString()}));
  EXPECT_TRUE(Fails(worker->Start(), Code::kFailedPrecondition, "Another cluster"));
  EXPECT_EQ(other->NumWorkers(), 0);

  const auto own = StartDispatcher(config);
  EXPECT_EQ(Must(AwaitDispatcher({.dispatcher_address_file = path}, {})).port, own->BoundPort());
}

TEST_F(AddressFileTest, ClusterKeepsItsIdByItsFileOrItsJournal) {
  const auto id_after = [](const DispatcherConfig& config) {
    const auto dispatcher = StartDispatcher(config);
    return Must(ReadAddressFile(config.address_file)).cluster;
  };
  const std::string id = id_after({.address_file = path});
  EXPECT_TRUE(IsClusterId(id));
  EXPECT_EQ(id_after({.address_file = path}), id);
  EXPECT_NE(id_after({.address_file = path + "2"}), id);

  const std::string work_dir = folder.path() / "state";
  EXPECT_EQ(id_after({.work_dir = work_dir, .address_file = path}), id);
  EXPECT_EQ(id_after({.work_dir = work_dir, .address_file = path + "3"}), id);
}

TEST_F(AddressFileTest, StoppingRemovesOnlyOnesOwnAddress) {
  const auto first = StartDispatcher({.address_file = path});
  const auto second = StartDispatcher({.address_file = path});
  first->Stop();
  EXPECT_EQ(Must(ReadAddressFile(path)).port, second->BoundPort());
  second->Stop();
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(AddressFileTest, FaultTolerantDispatcherReturnsToItsPortIfThatIsFree) {
  const DispatcherConfig config{.work_dir = folder.path() / "state",
                                .host = kOwnHost,
                                .address_file = folder.path() / "new" / "address"};
  const int port = StartDispatcher(config)->BoundPort();
  EXPECT_EQ(StartDispatcher(config)->BoundPort(), port);

  const auto squatter = StartDispatcher({.port = port, .host = kOwnHost});
  const int moved = StartDispatcher(config)->BoundPort();
  EXPECT_NE(moved, port);
  EXPECT_EQ(Must(ReadAddressFile(config.address_file)).port, moved);
}

TEST_F(AddressFileTest, ReadersNeverSeeAPart) {
  ASSERT_TRUE(IsOk(WriteAddressFile(path, {"host", 11111})));
  const std::jthread writer([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) ABSL_CHECK_OK(WriteAddressFile(path, {"host", 11111}));
  });
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(Must(ReadAddressFile(path)).port, 11111);
}

TEST_F(AddressFileTest, ReplacesNothingElse) {
  std::ofstream(path) << "a week's notes\n";
  const std::string pipe = folder.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  for (const std::string& other : {path, pipe, folder.path().string()}) {
    EXPECT_TRUE(Fails(Must(NewDispatcherServer({.address_file = other}))->Start(),
                      Code::kFailedPrecondition, "something other than an address"));
    EXPECT_TRUE(Fails(AwaitDispatcher({.dispatcher_address_file = other}, {}),
                      Code::kInvalidArgument, other));
  }
  EXPECT_EQ(std::filesystem::file_size(path), 15);
  EXPECT_TRUE(Fails(WriteAddressFile(path + "/below", {"a", 1}), Code::kFailedPrecondition,
                    "Cannot write"));
}

TEST(PortRangeTest, DispatchersThatStartTogetherEachGetAPort) {
  constexpr int kPorts = 6;
  // Below the ports that the system hands out, and apart from those of another run of this test.
  const int first = 10'000 + (getpid() % 2000 * 10);
  const DispatcherConfig config{.port = first, .host = kOwnHost, .last_port = first + kPorts - 1};
  std::vector<std::future<std::unique_ptr<DispatcherServer>>> starting(kPorts);
  for (auto& start : starting) start = std::async(std::launch::async, StartDispatcher, config);
  std::vector<std::unique_ptr<DispatcherServer>> servers;
  std::set<int> offsets;
  for (auto& start : starting)
    offsets.insert(servers.emplace_back(start.get())->BoundPort() - first);
  EXPECT_THAT(offsets, testing::ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_TRUE(
      Fails(Must(NewDispatcherServer(config))->Start(), Code::kFailedPrecondition, "No port from"));
  EXPECT_TRUE(Fails(NewDispatcherServer({.port = 9, .last_port = 8}), Code::kInvalidArgument));
}

}  // namespace
}  // namespace feedline
