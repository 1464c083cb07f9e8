#include "services/dispatcher/handlers/dataset_server.h"

#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <string>
#include <utility>

#include "engine/graph.h"
#include "reactor/rpc/codec.h"
#include "services/common/limits.h"
#include "transfer/encoding/varint.h"

namespace feedline {
namespace {

// The start of field 1 of a message, which is how both levels of the response hold the graph.
std::string FirstFieldHeader(size_t length) {
  std::string header = "\x0A";
  AppendVarint(header, length);
  return header;
}

// A GetDatasetDefResponse that borrows the graph, so that a thousand workers cost no more memory
// than one.
grpc::ByteBuffer EncodeGraph(const std::shared_ptr<const std::string>& graph) {
  const std::string inner = FirstFieldHeader(graph->size());
  absl::Cord response(FirstFieldHeader(inner.size() + graph->size()) + inner);
  response.Append(absl::MakeCordFromExternal(*graph, [graph] {}));
  return ToByteBuffer(std::move(response));
}

}  // namespace

void DatasetServer::Register(wire::GetOrRegisterDatasetRequest request,
                             Call<wire::DatasetId> call) {
  if (being_prepared_ >= limits::kParkedCalls) {
    std::move(call).Fail(limits::Busy(limits::kParkedCalls, "datasets being registered"));
    return;
  }
  ++being_prepared_;
  // No dataset's own group has an empty name.
  control_.pool.RunInGroup("", [this, loops = control_.loops, request = std::move(request),
                                call = std::move(call)]() mutable {
    absl::StatusOr<PreparedGraph> graph = PrepareGraph(request.dataset().graph());
    request.clear_dataset();
    loops->control().Post([this, request = std::move(request), graph = std::move(graph),
                           call = std::move(call)]() mutable {
      if (graph.ok() && !graph->portability.ok() && control_.state->workers().AllAreFeedline())
        graph = absl::Status(graph->portability);
      if (graph.ok()) {
        Store({request.dataset_id(), std::make_shared<const std::string>(std::move(graph->bytes)),
               std::move(*request.mutable_metadata()), static_cast<const DatasetTraits&>(*graph),
               request.replace(), request.temporary()},
              std::move(call));
      } else {
        --being_prepared_;
        std::move(call).Fail(graph.status());
      }
    });
  });
}

void DatasetServer::Store(DatasetRegistry::Offer offer, Call<wire::DatasetId> call) {
  absl::StatusOr<Records> graph = control_.state->datasets().Check(offer, control_.Now());
  auto finish = [this, offer = std::move(offer),
                 call = std::move(call)](const absl::Status& stored) mutable {
    --being_prepared_;
    if (stored.ok()) {
      control_.Reply(std::move(call),
                     control_.state->datasets().Register(std::move(offer), control_.Now()));
    } else {
      std::move(call).Fail(stored);
    }
  };
  if (graph.ok() && !graph->empty()) {
    control_.journal.CommitApart(*std::move(graph), std::move(finish));
  } else {
    finish(graph.status());
  }
}

// Whoever knows a dataset's id has been told so, which made the dataset durable.
void DatasetServer::SendGraph(const wire::DatasetId& request,
                              Call<wire::GetDatasetDefResponse> call) {
  const absl::StatusOr<const RegisteredDataset*> dataset =
      control_.state->datasets().Find(request.dataset_id());
  if (!dataset.ok()) {
    std::move(call).Fail(dataset.status());
    return;
  }
  grpc::ByteBuffer response = EncodeGraph((*dataset)->graph);
  std::move(call).FinishEncoded(response);
}

}  // namespace feedline
