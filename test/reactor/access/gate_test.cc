#include "reactor/access/gate.h"

#include <poll.h>

#include <array>
#include <fstream>
#include <vector>

#include "reactor/access/entrance.h"
#include "support/echo_server.h"
#include "support/sockets.h"
#include "support/temp_folder.h"
#include "support/test_client.h"
#include "support/testing.h"

namespace feedline {
namespace {

using Verdict = Gate::Verdict;

Ip IpOf(std::string_view text) { return Ip::Parse(text).value_or(Ip()); }

Credentials ServerCredentials(const Security& security) {
  return Must(Credentials::Load(security, Credentials::Role::kServer));
}

bool Lists(const std::string& entry, std::string_view ip) {
  return Must(ParseSubnets({entry})).front().Contains(IpOf(ip));
}

TEST(SubnetTest, HoldsExactlyItsAddresses) {
  EXPECT_TRUE(Lists("10.1.2.0/23", "10.1.3.255"));
  EXPECT_FALSE(Lists("10.1.2.0/23", "10.1.4.0"));
  EXPECT_FALSE(Lists("10.1.2.0/23", "10.1.1.255"));
  EXPECT_TRUE(Lists(" 10.1.2.77 / 24\r", "::ffff:10.1.2.1"));
  EXPECT_TRUE(Lists("10.1.2.3", "10.1.2.3"));
  EXPECT_FALSE(Lists("10.1.2.3", "10.1.2.2"));
  EXPECT_TRUE(Lists("[FD00::]/8", "fdff::1"));
  EXPECT_FALSE(Lists("fd00::/8", "fe00::1"));
  EXPECT_TRUE(Lists("0.0.0.0/0", "203.0.113.9"));
  EXPECT_FALSE(Lists("0.0.0.0/0", "fd00::1"));
  EXPECT_FALSE(Lists("::/0", "203.0.113.9"));
  EXPECT_TRUE(Must(ParseSubnets({"localhost"})).front().base.is_loopback());
  for (const char* text : {"10.1.2.0/23", "fd00::/8", "0.0.0.0/0"})
    EXPECT_EQ(Must(ParseSubnets({text})).front().ToString(), text);
}

TEST(SubnetTest, ASlipNeverWidensTheList) {
  for (const char* entry : {"", "10.1", "10.0.0/8", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "*",
                            "0.0.0.0", "10.0.0.1:5050", "::/129", "::ffff:10.0.0.0/8"}) {
    EXPECT_TRUE(Fails(ParseSubnets({entry}), Code::kInvalidArgument, "allow_from")) << entry;
  }
}

TEST(EndpointTest, ReadsGrpcsPeers) {
  EXPECT_EQ(Endpoint::OfPeer("ipv4:10.0.0.7:4711"), (Endpoint{IpOf("10.0.0.7"), 4711}));
  EXPECT_EQ(Endpoint::OfPeer("ipv6:%5B::1%5D:80"), (Endpoint{IpOf("::1"), 80}));
  EXPECT_EQ(Endpoint::OfPeer("ipv6:%5Bfe80::1%25eth0%5D:80"), (Endpoint{IpOf("fe80::1"), 80}));
  EXPECT_EQ(Endpoint::OfPeer("unix:/tmp/socket"), std::nullopt);
  EXPECT_FALSE(IsLoopback("127.example.com"));
}

// Over each way in which a program on this machine can dial.
class LocalCallerTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (absl::StrContains(GetParam(), ':') && !CheckBindable({"::1", 0}).ok())
      GTEST_SKIP() << "This machine has no IPv6.";
  }

  static Endpoint EndOf(const Socket& socket) {
    sockaddr_storage address{};
    socklen_t size = sizeof(address);
    getsockname(socket.fd(), reinterpret_cast<sockaddr*>(&address), &size);
    return Endpoint::Of(address);
  }

  const std::string host_ = IpOf(GetParam()).ToString();
  const Socket listener_{ListenOn({host_, 0}).value_or(-1)};
  const Endpoint server_ = EndOf(listener_);
};

TEST_P(LocalCallerTest, BothSourcesKnowItsUserOnlyWhileItIsOpen) {
  Socket socket = Dial(GetParam(), server_.port);
  const Endpoint caller = EndOf(socket);
  SocketTable table;
  for (const auto& server : {std::optional(server_), std::optional<Endpoint>()}) {
    EXPECT_THAT(table.Ask(caller, server), testing::Contains(geteuid()));
    EXPECT_THAT(SocketTable::Scan(caller, server), testing::Contains(geteuid()));
  }
  Gate gate({});
  EXPECT_EQ(gate.Judge(caller, server_), Verdict::kAdmitted);
  // Neither what is left of a closed socket, nor a listener on its port, vouches for a caller.
  socket.Close();
  EXPECT_EQ(gate.Judge(caller, server_), Verdict::kTryAgain);
  EXPECT_EQ(gate.Judge(server_, Endpoint{server_.ip, 1}), Verdict::kTryAgain);
}

TEST_P(LocalCallerTest, AnotherUserNeedsLoopbackInTheList) {
  if (geteuid() != 0) GTEST_SKIP() << "Only root can play another user.";
  const Socket socket = Dial(GetParam(), server_.port, kNobody);
  const auto verdict = [&](std::vector<std::string> allow_from) {
    return Gate(ServerCredentials({.allow_from = std::move(allow_from)}))
        .Judge(EndOf(socket), server_);
  };
  EXPECT_EQ(verdict({}), Verdict::kOtherUser);
  EXPECT_EQ(verdict({"10.0.0.0/8"}), Verdict::kOtherUser);
  EXPECT_EQ(verdict({"127.0.0.1"}), Verdict::kAdmitted);
}

INSTANTIATE_TEST_SUITE_P(, LocalCallerTest,
                         testing::Values("127.0.0.1", "127.0.0.9", "::1", "::ffff:127.0.0.1"));

class GateTest : public testing::Test {
 protected:
  GateTest() { std::ofstream(token_file_) << "sesame"; }

  // These addresses are reserved for documentation, and nothing is sent to them.
  static Verdict JudgeRemote(Gate& gate, std::string_view ip) {
    return gate.Judge({IpOf(ip), 4711}, Endpoint{IpOf("198.51.100.1"), 5050});
  }

  const TempFolder folder_;
  const std::string token_file_ = folder_.path() / "token";
};

TEST_F(GateTest, AListHoldsEvenForThoseWithTheToken) {
  Gate listed(ServerCredentials({.token_file = token_file_, .allow_from = {"203.0.113.0/25"}}));
  EXPECT_EQ(JudgeRemote(listed, "203.0.113.127"), Verdict::kAdmitted);
  EXPECT_EQ(JudgeRemote(listed, "203.0.113.128"), Verdict::kOtherMachine);
  Gate token_only(ServerCredentials({.token_file = token_file_}));
  EXPECT_EQ(JudgeRemote(token_only, "203.0.113.128"), Verdict::kAdmitted);
  Gate plain({});
  EXPECT_EQ(JudgeRemote(plain, "203.0.113.128"), Verdict::kOtherMachine);
}

TEST_F(GateTest, NobodyIsRefusedForGoodBeforeTheListIsInherited) {
  Gate gate({}, /*inherits=*/true);
  EXPECT_TRUE(IsOk(gate.CheckListening("0.0.0.0")));
  EXPECT_EQ(JudgeRemote(gate, "203.0.113.5"), Verdict::kTryAgain);
  gate.Inherit(Must(ParseSubnets({"203.0.113.5"})));
  EXPECT_EQ(JudgeRemote(gate, "203.0.113.5"), Verdict::kAdmitted);
  gate.Inherit({});
  EXPECT_TRUE(Fails(gate.CheckListening("0.0.0.0"), Code::kFailedPrecondition, "--allow_from"));

  Gate own_list(ServerCredentials({.allow_from = {"203.0.113.6"}}), /*inherits=*/true);
  own_list.Inherit(Must(ParseSubnets({"0.0.0.0/0"})));
  EXPECT_EQ(JudgeRemote(own_list, "203.0.113.5"), Verdict::kOtherMachine);
}

TEST_F(GateTest, ATokenLeavesTheMachineInTheClearOnlyByChoice) {
  const Credentials wary = ServerCredentials({.token_file = token_file_});
  EXPECT_TRUE(IsOk(Gate(wary).CheckListening("127.0.0.1")));
  EXPECT_TRUE(Fails(Gate(wary).CheckListening("::"), Code::kFailedPrecondition, "in the clear"));
  // A channel connects at its first call, and none is made.
  EXPECT_NE(wary.Connect("localhost:1")->authorization(), "");
  EXPECT_EQ(wary.Connect("203.0.113.5:1")->authorization(), "");

  const Credentials bold = ServerCredentials({.token_file = token_file_, .plaintext_token = true});
  EXPECT_TRUE(IsOk(Gate(bold).CheckListening("::")));
  EXPECT_NE(bold.Connect("203.0.113.5:1")->authorization(), "");
}

TEST_F(GateTest, LoopbackAnswersOnlyToLocalNames) {
  const Gate gate({});
  for (const char* host : {"localhost", "LocalHost.:80", "127.0.0.1:80", "[::1]:80", "a.localhost"})
    EXPECT_TRUE(gate.AnswersTo(host, IpOf("127.0.0.1"))) << host;
  for (const char* host : {"site.example", "localhost.example:80", "127.0.0.1.example", "127.x"})
    EXPECT_FALSE(gate.AnswersTo(host, IpOf("::1"))) << host;
}

TEST_F(GateTest, SilentStrangersMakeWayAndMembersKeepTheirConnections) {
  const Credentials credentials = ServerCredentials({.token_file = token_file_});
  EchoServer server(0, {.credentials = credentials});
  ASSERT_TRUE(IsOk(server.Start()));
  TestClient early(server.BoundAddress(), credentials);
  auto parked = early.Start(kPark);
  ASSERT_TRUE(Eventually([&] { return server.parked() == 1; }));

  std::vector<Socket> strangers;
  strangers.reserve(Entrance::kMaxUnverified);
  for (size_t i = 0; i < Entrance::kMaxUnverified; ++i)
    strangers.push_back(Dial("127.0.0.1", server.BoundPort()));
  EXPECT_TRUE(IsOk(TestClient(server.BoundAddress(), credentials).Call(kEcho)));

  const auto is_cut = [](const Socket& socket) {
    pollfd state{.fd = socket.fd(), .events = POLLRDHUP};
    return poll(&state, 1, 0) == 1;
  };
  EXPECT_TRUE(Eventually([&] { return is_cut(strangers.front()); }));
  EXPECT_FALSE(is_cut(strangers.back()));
  server.TakeParked().Finish(TextOf("still here"));
  EXPECT_TRUE(IsOk(parked.get()));
}

}  // namespace
}  // namespace feedline
