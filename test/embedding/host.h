#pragma once

#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/grpcpp.h>

#include <cstdint>
#include <future>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "feedline/client.h"
#include "feedline/dispatcher.h"
#include "feedline/engine.h"
#include "feedline/worker.h"
#include "support/testing.h"

// The parts of a program that embeds Feedline. These tests see only the public headers.
namespace feedline {

// A dataset's description is a count. It has one split, and one string, for each number below that.
class CountingEngine final : public Engine {
 public:
  absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) override {
    if (spec.split_sources.empty()) spec.split_sources = Must(MakeSplitSources(spec.graph));
    return std::make_unique<Numbers>(std::move(spec.split_sources.front()));
  }

  absl::StatusOr<SplitSources> MakeSplitSources(std::string_view graph) override {
    const std::optional<CustomDataset> dataset = CustomDataset::FromGraph(graph);
    int count = 0;
    if (!dataset.has_value() || !absl::SimpleAtoi(dataset->description, &count))
      return absl::InvalidArgumentError("That is no count.");
    SplitSources sources;
    sources.push_back(std::make_unique<Counter>(count));
    return sources;
  }

 private:
  struct Counter final : SplitSource {
    explicit Counter(int count) : count(count) {}
    absl::StatusOr<std::optional<Split>> Next() override {
      const int number = next++;
      return number < count ? std::optional(absl::StrCat(number)) : std::nullopt;
    }
    absl::Status Reset() override {
      next = 0;
      return absl::OkStatus();
    }
    const int count;
    std::atomic<int> next = 0;
  };

  struct Numbers final : Pipeline {
    explicit Numbers(std::unique_ptr<SplitSource> splits) : splits(std::move(splits)) {}
    absl::StatusOr<std::optional<Element>> Next() override {
      absl::StatusOr<std::optional<Split>> next = splits->Next();
      if (!next.ok()) return next.status();
      std::optional<Split>& split = *next;
      if (!split.has_value()) return std::nullopt;
      const auto text = std::make_shared<std::string>(*std::move(split));
      return Element{.components = {{dtypes::kUint8, {std::ssize(*text)}, {*text}}}, .owner = text};
    }
    const std::unique_ptr<SplitSource> splits;
  };
};

inline std::shared_ptr<Engine> Counting() { return std::make_shared<CountingEngine>(); }

template <typename ServerType>
std::unique_ptr<ServerType> Started(absl::StatusOr<std::unique_ptr<ServerType>> server) {
  ABSL_CHECK_OK(server);
  ABSL_CHECK_OK((*server)->Start());
  return *std::move(server);
}

inline std::unique_ptr<Reader> OpenCount(const Server& dispatcher, int count,
                                         ReadOptions options = {}, Compression compression = {},
                                         bool repeats = false) {
  const std::unique_ptr<Client> client = Must(NewClient({dispatcher.BoundAddress()}));
  options.dataset_id = Must(client->Register(CustomDataset{absl::StrCat(count), repeats}.ToGraph(),
                                             {.compression = compression}, "", {}));
  return Must(client->Read(std::move(options)));
}

// Sorted, with those that were read before.
inline absl::StatusOr<std::vector<int>> ReadNumbers(const std::unique_ptr<Reader>& reader,
                                                    std::vector<int> numbers = {}) {
  for (Tensors element;;) {
    const absl::StatusOr<Reader::Step> step = reader->Next(element, absl::Minutes(1));
    if (!step.ok()) return step.status();
    if (*step == Reader::Step::kNotYet) return absl::DeadlineExceededError("No element came.");
    if (*step == Reader::Step::kEnd) break;
    numbers.push_back(std::stoi(std::string(element.at(0).data)));
  }
  std::ranges::sort(numbers);
  return numbers;
}

inline std::vector<int> NumbersBelow(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

inline constexpr const char* kGetVersion = "/tensorflow.data.DispatcherService/GetVersion";
inline constexpr const char* kGetWorkerTasks = "/tensorflow.data.WorkerService/GetWorkerTasks";
inline constexpr const char* kGetStatus = "/feedline.Admin/GetStatus";
inline constexpr const char* kCheckHealth = "/grpc.health.v1.Health/Check";

struct Caller {
  std::shared_ptr<grpc::Channel> Connect() const {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, shares_connections ? 0 : 1);
    return grpc::CreateCustomChannel(absl::StrCat("127.0.0.1:", port), credentials, arguments);
  }

  // Sends an empty message.
  absl::Status Call(const char* path) const {
    grpc::ClientContext context;
    if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
    const grpc::Slice nothing;
    const grpc::ByteBuffer request(&nothing, 1);
    grpc::ByteBuffer response;
    grpc::GenericStubCallback stub(Connect());
    const auto promise = std::make_shared<std::promise<grpc::Status>>();
    std::future<grpc::Status> ended = promise->get_future();
    stub.UnaryCall(&context, path, {}, &request, &response,
                   [promise](const grpc::Status& status) { promise->set_value(status); });
    const grpc::Status status = ended.get();
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

  int port = 0;
  std::string token;
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  bool shares_connections = true;
};

// Turns on gRPC's own health service, for as long as it lives.
struct DefaultHealthService {
  DefaultHealthService() { grpc::EnableDefaultHealthCheckService(true); }
  ~DefaultHealthService() { grpc::EnableDefaultHealthCheckService(false); }
};

}  // namespace feedline
