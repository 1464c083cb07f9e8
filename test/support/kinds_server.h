#pragma once

#include <grpcpp/grpcpp.h>

#include <deque>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "feedline/mutex.h"
#include "feedline/service.h"
#include "kinds.grpc.pb.h"
#include "support/testing.h"

namespace feedline {

using kinds::Note;

inline constexpr Method<Note, Note> kAsk{"/kinds.Kinds/Ask"};
inline constexpr ClientStreamingMethod<Note, Note> kUpload{"/kinds.Kinds/Upload"};
inline constexpr ServerStreamingMethod<Note, Note> kDownload{"/kinds.Kinds/Download"};
inline constexpr BidiStreamingMethod<Note, Note> kChat{"/kinds.Kinds/Chat"};

inline Note NoteOf(std::string text) {
  Note note;
  note.set_text(std::move(text));
  return note;
}

// More than a KindsServer's client takes without reading, so that writing it stalls.
inline Note StallingNote() { return NoteOf(std::string(size_t{1} << 20U, 'x')); }

// "0", "1", and so on.
inline std::vector<std::string> Numerals(int count) {
  std::vector<std::string> numerals(count);
  for (int i = 0; i < count; ++i) numerals[i] = absl::StrCat(i);
  return numerals;
}

// The texts that a generated client reads before the status.
inline std::vector<std::string> ReadRest(auto& reader) {
  std::vector<std::string> texts;
  for (Note note; reader.Read(&note);) texts.push_back(note.text());
  return texts;
}

inline absl::Status StatusOf(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

// What OnEnd tells.
template <typename Message>
std::future<absl::Status> OutcomeOf(const StreamWriter<Message>& writer) {
  std::promise<absl::Status> promise;
  auto outcome = promise.get_future();
  writer.OnEnd([promise = std::move(promise)](const absl::Status& status) mutable {
    promise.set_value(status);
  });
  return outcome;
}

// Passes what a handler was given to the test's thread.
template <typename T>
class Handover {
 public:
  void Put(T item) {
    MutexLock lock(mutex_);
    items_.push_back(std::move(item));
  }

  T Take() {
    ABSL_CHECK(Eventually([this] {
      MutexLock lock(mutex_);
      return !items_.empty();
    }));
    MutexLock lock(mutex_);
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  // A handler that hands over its call, and ignores the requests.
  auto Handler() {
    return [this](const auto& /*requests*/, T call) { Put(std::move(call)); };
  }

 private:
  Mutex mutex_;
  std::deque<T> items_ ABSL_GUARDED_BY(mutex_);
};

// A host's own gRPC server with a Service on it, and a generated client. Declare it after whatever
// its handlers use.
class KindsServer {
 public:
  ~KindsServer() { Stop(); }

  Service& service() { return service_; }
  kinds::Kinds::Stub& stub() { return *stub_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  std::string address() const { return absl::StrCat("127.0.0.1:", port_); }

  void AlsoServe(grpc::Service& generated) { builder_.RegisterService(&generated); }

  void Start(
      const std::shared_ptr<grpc::ServerCredentials>& server = grpc::InsecureServerCredentials(),
      const std::shared_ptr<grpc::ChannelCredentials>& client =
          grpc::InsecureChannelCredentials()) {
    builder_.AddListeningPort("127.0.0.1:0", server, &port_);
    builder_.RegisterService(service_.grpc_service());
    server_ = builder_.BuildAndStart();
    ABSL_CHECK(server_ != nullptr);
    grpc::ChannelArguments arguments;
    // The window of each stream then stays at 64 KiB.
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    channel_ = grpc::CreateCustomChannel(address(), client, arguments);
    stub_ = kinds::Kinds::NewStub(channel_);
  }

  // It has no deadline, so it hangs if Close leaves any call open.
  void Stop() {
    service_.Close();
    if (server_ != nullptr) server_->Shutdown();
  }

  grpc::Server& grpc_server() { return *server_; }

 private:
  Service service_;
  int port_ = 0;
  grpc::ServerBuilder builder_;
  std::unique_ptr<grpc::Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<kinds::Kinds::Stub> stub_;
};

}  // namespace feedline
