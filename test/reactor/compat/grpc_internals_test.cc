// Each test states one thing that Feedline assumes of gRPC, and that gRPC does not promise.

#include "reactor/compat/grpc_internals.h"

#include <grpcpp/server.h>
#include <poll.h>

#include <memory>
#include <string>
#include <vector>

#include "feedline/mutex.h"
#include "reactor/access/credentials_folder.h"
#include "support/echo_server.h"
#include "support/sockets.h"
#include "support/temp_folder.h"
#include "support/test_client.h"
#include "support/testing.h"

namespace feedline {
namespace {

// A server that gRPC sets up by itself, as a host's is. It notes where each call came from.
class GrpcInternalsTest : public testing::Test {
 protected:
  struct Arrival {
    std::shared_ptr<const void> connection;
    std::string peer;
  };

  GrpcInternalsTest() {
    const auto echo = [this](grpc::CallbackServerContext* context, const grpc::ByteBuffer* request,
                             grpc::ByteBuffer* response) {
      MutexLock lock(mutex_);
      arrivals_.push_back({grpc_internals::ConnectionOf(*context), context->peer()});
      *response = *request;
      grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
      reactor->Finish(grpc::Status::OK);
      return reactor;
    };
    service_.Add(kEcho.path, grpc_internals::RawHandler::Unary(echo));
  }

  void Serve() {
    builder_.AddListeningPort("127.0.0.1:0", credentials_, &address_.port);
    builder_.RegisterService(&service_);
    server_ = builder_.BuildAndStart();
    ASSERT_NE(server_, nullptr);
  }

  std::vector<Arrival> arrivals() {
    MutexLock lock(mutex_);
    return arrivals_;
  }

  Mutex mutex_;
  std::vector<Arrival> arrivals_ ABSL_GUARDED_BY(mutex_);
  HostPort address_{"127.0.0.1"};
  const std::shared_ptr<grpc::ServerCredentials> credentials_ = grpc::InsecureServerCredentials();
  grpc_internals::RawService service_;
  grpc::ServerBuilder builder_;
  std::unique_ptr<grpc::Server> server_;
};

// HTTP/2's numbers for them.
enum Http2FrameType : char { kDataFrame = 0, kHeadersFrame = 1, kSettingsFrame = 4 };

void SendBytes(const Socket& socket, std::string_view bytes) {
  ASSERT_EQ(send(socket.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
}

std::string Http2Frame(Http2FrameType type, char flags, char stream, const std::string& body = "") {
  return std::string{0, 0, static_cast<char>(body.size()), type, flags, 0, 0, 0, stream} + body;
}

// A wait with a time-out can end with EINTR even in a process that handles no signal.
bool Receive(const Socket& socket, void* bytes, size_t size) {
  return size == 0 ||
         std::cmp_equal(TEMP_FAILURE_RETRY(recv(socket.fd(), bytes, size, MSG_WAITALL)), size);
}

// Returns false if the connection closes first, or is silent for half a minute.
bool AwaitFrame(const Socket& socket, Http2FrameType type) {
  const timeval patience{.tv_sec = 30};
  setsockopt(socket.fd(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  for (std::array<uint8_t, 9> header{};;) {
    if (!Receive(socket, header.data(), header.size())) return false;
    std::string body(header[1] * 256 + header[2], '\0');
    if (!Receive(socket, body.data(), body.size())) return false;
    if (header[3] == type) return true;
  }
}

bool PeerCloses(const Socket& socket) {
  pollfd state{.fd = socket.fd(), .events = POLLRDHUP};
  return TEMP_FAILURE_RETRY(poll(&state, 1, 30'000)) == 1;
}

constexpr std::string_view kHttp2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

TEST_F(GrpcInternalsTest, AStreamThatEndsWithoutAStatusIsUnknownAndRetryable) {
  const Socket listener(Must(ListenOn(address_)));
  TestClient client(HostPort{address_.host, Endpoint::OwnEnd(listener.fd()).port}.ToString());
  auto reply = client.Start(kEcho);
  pollfd waiting{.fd = listener.fd(), .events = POLLIN};
  ASSERT_EQ(TEMP_FAILURE_RETRY(poll(&waiting, 1, 30'000)), 1);
  const Socket accepted(accept(listener.fd(), nullptr, nullptr));
  std::string preface(kHttp2Preface.size(), '\0');
  ASSERT_TRUE(Receive(accepted, preface.data(), preface.size()));
  SendBytes(accepted, Http2Frame(kSettingsFrame, 0, 0));
  ASSERT_TRUE(AwaitFrame(accepted, kHeadersFrame));

  constexpr char kEndStream = 1;
  constexpr char kEndHeaders = 4;
  const std::string status_200 = "\x88";
  SendBytes(accepted, Http2Frame(kHeadersFrame, kEndHeaders, 1, status_200) +
                          Http2Frame(kDataFrame, kEndStream, 1));
  const absl::Status status = reply.get().status();
  EXPECT_TRUE(Fails(status, Code::kUnknown));
  EXPECT_TRUE(IsRetryable(status)) << status;
  EXPECT_FALSE(IsRetryable(absl::UnknownError("The pipeline failed.")));
}

TEST_F(GrpcInternalsTest, FailuresOfTlsAreToldFromAServerThatIsDown) {
  const TempFolder folder;
  for (const char* name : {"ours", "theirs"}) Must(MakeCredentialsFolder(folder.path() / name));
  const Security security{folder.path() / "ours/cert.pem", folder.path() / "ours/key.pem"};
  EchoServer server(0, {Must(Credentials::Load(security, Credentials::Role::kServer))});
  ASSERT_TRUE(IsOk(server.Start()));
  const auto call = [&, address = server.BoundAddress()](const char* authority, const char* name) {
    const Security trusting{.tls_ca = folder.path() / authority / "cert.pem",
                            .tls_server_name = name};
    return TestClient(address, Must(Credentials::Load(trusting, Credentials::Role::kClient)))
        .Call(kEcho)
        .status();
  };
  EXPECT_TRUE(IsOk(call("ours", "feedline")));
  EXPECT_PRED1(IsTlsMismatch, call("theirs", "feedline"));
  EXPECT_PRED1(IsTlsMismatch, call("ours", "another"));
  server.Stop();
  const absl::Status down = call("ours", "feedline");
  EXPECT_TRUE(absl::IsUnavailable(down) && !IsTlsMismatch(down)) << down;
}

TEST_F(GrpcInternalsTest, AnUnansweredPingClosesItsConnectionAfterThePingTimeout) {
  builder_.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 10);
  builder_.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder_.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 600'000);
  builder_.AddChannelArgument(grpc_internals::kPingTimeoutMsArgument, 10);
  Serve();
  const Socket deaf = Dial(address_.host, address_.port);
  SendBytes(deaf, std::string(kHttp2Preface) + Http2Frame(kSettingsFrame, 0, 0));
  ASSERT_TRUE(AwaitFrame(deaf, kSettingsFrame));
  constexpr char kAcknowledged = 1;
  const std::string answer = Http2Frame(kSettingsFrame, kAcknowledged, 0);
  // The server may have closed the connection already.
  send(deaf.fd(), answer.data(), answer.size(), MSG_NOSIGNAL);
  EXPECT_TRUE(PeerCloses(deaf));
}

TEST_F(GrpcInternalsTest, AHeaderProcessorRefusesCallsWithoutTlsToo) {
  const auto refuse = [](void*, grpc_auth_context*, const grpc_metadata*, size_t,
                         grpc_process_auth_metadata_done_cb done, void* call) {
    done(call, nullptr, 0, nullptr, 0, GRPC_STATUS_PERMISSION_DENIED, "on its headers");
  };
  grpc_internals::SetHeaderProcessor(*credentials_, {.process = refuse});
  Serve();
  EXPECT_TRUE(Fails(TestClient(address_.ToString()).Call(kEcho), Code::kPermissionDenied,
                    "on its headers"));
  EXPECT_TRUE(arrivals().empty());
}

TEST_F(GrpcInternalsTest, CallsShareAnObjectOnlyIfTheyShareAConnection) {
  Serve();
  TestClient one(address_.ToString());
  TestClient other(address_.ToString());
  for (TestClient* client : {&one, &one, &other})
    EXPECT_EQ(Must(client->Call(kEcho, TextOf("raw"))).value(), "raw");
  const std::vector<Arrival> calls = arrivals();
  EXPECT_NE(calls.at(0).connection, nullptr);
  EXPECT_EQ(calls.at(0).connection, calls.at(1).connection);
  EXPECT_NE(calls.at(0).connection, calls.at(2).connection);
}

TEST_F(GrpcInternalsTest, AResetBuilderReportsThePortAndDoesNotOpenItsOwn) {
  int reported = 0;
  builder_.AddListeningPort("127.0.0.1:0", credentials_, &reported);
  grpc_internals::ResetBuilder(builder_, 1);
  Serve();
  EXPECT_EQ(reported, 1);
  EXPECT_TRUE(IsOk(TestClient(address_.ToString()).Call(kEcho)));
}

TEST_F(GrpcInternalsTest, TheConnectionsThatGrpcAcceptedCanBeFoundAndCut) {
  Serve();
  const auto anyone = [](const Endpoint&) { return true; };
  EXPECT_FALSE(HasCaller(address_, anyone));
  TestClient client(address_.ToString());
  ASSERT_TRUE(IsOk(client.Call(kEcho)));
  const std::optional<Endpoint> peer = Endpoint::OfPeer(arrivals().at(0).peer);
  EXPECT_TRUE(HasCaller(address_, [&](const Endpoint& caller) { return caller == peer; }));

  CutConnections(address_);
  EXPECT_TRUE(Eventually([&] { return !HasCaller(address_, anyone); }));
  EXPECT_TRUE(IsOk(TestClient(address_.ToString()).Call(kEcho)));
}

}  // namespace
}  // namespace feedline
