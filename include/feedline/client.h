#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "feedline/callback.h"
#include "feedline/dataset.h"
#include "feedline/security.h"
#include "feedline/tensor.h"

namespace feedline {

// Begins the name of a job that a program made up for one run. Such names do not label metrics.
inline constexpr std::string_view kTemporaryJobPrefix = "feedline-temporary-";

// What ranks do with an epoch's last step, if that lacks an element for some of them.
enum class Remainder : uint8_t {
  // The last records are batched so that every rank gets some. Where that cannot be, it is kPad.
  // For
  // a pipeline that drops its own remainder, it is kDrop.
  kSpread,
  // Those ranks repeat an element of that step.
  kPad,
  // No rank takes that step.
  kDrop,
  // Only the other ranks take it.
  kKeep,
};

// What to read, and how.
struct ReadOptions {
  std::string dataset_id;
  ShardingPolicy sharding = ShardingPolicy::kOff;
  // Readers that give the same name and epoch share that epoch's elements.
  std::string job_name;
  int64_t epoch = 0;
  // A positive num_consumers makes this a coordinated read.
  int64_t num_consumers = 0;
  int64_t consumer_index = 0;
  // Reads through the cross-trainer cache, under this name.
  std::string trainer_id;
  // Also reads other machines' workers that are tagged COLOCATED.
  bool any_worker = false;
  // "auto", "shm", "stream", "unary", or a name given to RegisterTransport.
  std::string transport = "auto";
  // The most to fetch ahead, over all workers, though each may always send one element. For
  // elements, 0 means any number.
  int64_t buffer_bytes = int64_t{64} << 20U;
  int64_t buffer_elements = 0;

  // For a dataset object that counts its own epochs. In its first epoch, give the time at which it
  // was made: if the job's readers had all left by then, it begins a new run of the job.
  std::optional<absl::Time> dataset_made_at;
  // How often that object's count of epochs has been set anew. Readers share an epoch only if this
  // is equal too, so that a number can be used again.
  int64_t recounts = 0;

  // The rest need dynamic sharding, and Feedline's servers. docs/training.md explains them.

  // Readers that give a world_size above 1, and one job_name, get equally many elements. With a
  // world_size of 1 the reader has the epoch to itself, whatever its job_name.
  int64_t rank = 0;
  int64_t world_size = 0;
  Remainder remainder = Remainder::kSpread;
  // All shuffles and draws that have no seed of their own follow from this and the epoch's number.
  std::optional<int64_t> seed;
  // The order does not depend on the workers. It does depend on `lanes`, which is the most workers
  // that can share the epoch. At 0 the dispatcher chooses that from the dataset alone.
  bool ordered = false;
  int64_t lanes = 0;
  // From Reader::State. If it is not empty, the reader goes on from there, in that state's epoch.
  std::string state;

  // For a caller that prefetches: the training loop's own time for each element, or zero while that
  // is unknown. The worker-count estimate goes by it. It runs on the reader's loop, and must not
  // block. By default the reader times its caller.
  std::function<absl::Duration()> pace;
};

// The number of the epoch that a state belongs to. DATA_LOSS if the state is damaged.
absl::StatusOr<int64_t> EpochOfState(std::string_view state);
// The state of a reader that has taken nothing of that epoch. It fits any dataset.
std::string StateAtStartOf(int64_t epoch);
// The format version of the states that this release writes. It opens all earlier ones too.
int64_t StateVersion();

// The values of a string or variant tensor, in row-major order. They point into its data, which
// this makes one block. Malformed bytes are DATA_LOSS.
absl::StatusOr<std::vector<std::string_view>> SplitValues(Tensor& tensor);

// One epoch of a job, from all its workers. It fetches nothing until it is first asked for an
// element. Thread-safe. Destroying it closes it.
class Reader {
 public:
  enum class Step : uint8_t { kElement, kNotYet, kEnd };

  virtual ~Reader() = default;

  // Waits for up to `timeout`, which may be zero, and fills `element` if it returns kElement. A
  // pipeline's error takes the place of one element, and reading may go on.
  virtual absl::StatusOr<Step> Next(Tensors& element, absl::Duration timeout) = 0;

  // Says which of the epoch's records Next has returned, here and on the other ranks in as many
  // steps. Later releases can resume from these bytes too. FAILED_PRECONDITION if that cannot be
  // known, as when the reader shares its job without ranks. It also works after Close, but not in a
  // callback of WhenReady.
  virtual absl::StatusOr<std::string> State() = 0;

  // Whether Next has returned a final error, which is all that it will return.
  virtual bool Failed() const = 0;

  // Runs `ready` once, on any thread, when Next has something other than kNotYet to return. It must
  // not block, nor close the reader. It takes the place of an earlier one that has not run.
  virtual void WhenReady(Callback ready) = 0;

  // Gives what has been fetched, but not returned by Next, to the job's other readers, and leaves
  // the job. That takes a second at the most. From then on Next returns CANCELLED, unless the epoch
  // had ended.
  virtual void Close() = 0;
};

// One process that reads, with any helper processes that read for it. A dispatcher goes by this to
// tell a late reader of a named job from a new run that has the same name.
struct TrainerIdentity {
  static TrainerIdentity OfThisProcess();

  // Random, and not 0.
  uint64_t id = 0;
  absl::Time started;
};

// What Client::Register does beside storing a dataset.
enum class Registration : uint8_t {
  // It stays until it is removed. Another pipeline under a known id is INVALID_ARGUMENT.
  kLasting,
  // The same, but it takes the place of whatever has that id. Epochs under way keep the old one.
  kReplacing,
  // It gets an id of the dispatcher's choosing, and is freed once nothing holds or reads it.
  kTemporary,
};

struct ClientConfig {
  // "host:port", with or without "grpc://". TensorFlow's dispatcher will do.
  std::string dispatcher_address;
  Security security;
  // How long to wait for the dispatcher's first answer. A client that has had one waits out any
  // later absence.
  absl::Duration connect_timeout = absl::Minutes(1);
  TrainerIdentity trainer = TrainerIdentity::OfThisProcess();
};

// The way to one service. It has one thread, which its readers share, as they do its connections.
// Thread-safe. Readers may outlive it.
class Client {
 public:
  virtual ~Client() = default;

  // Registers a serialized GraphDef and returns its id, which is `dataset_id` unless that is empty.
  // This and Describe block, until `cancel` is signalled.
  virtual absl::StatusOr<std::string> Register(std::string graph, const DatasetInfo& info,
                                               const std::string& dataset_id,
                                               std::stop_token cancel,
                                               Registration how = Registration::kLasting) = 0;

  virtual absl::StatusOr<DatasetInfo> Describe(const std::string& dataset_id,
                                               std::stop_token cancel) = 0;

  // Keeps a temporary dataset registered for as long as the result and this client live.
  virtual std::shared_ptr<const void> Hold(const std::string& dataset_id) = 0;

  // Checks `options`, and begins to join the job. What the service objects to comes from Next.
  virtual absl::StatusOr<std::unique_ptr<Reader>> Read(ReadOptions options) = 0;
};

// Checks `config` and reads its files, but sends nothing.
absl::StatusOr<std::unique_ptr<Client>> NewClient(const ClientConfig& config);

}  // namespace feedline
