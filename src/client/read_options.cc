#include "client/read_options.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/epoch/epoch_session.h"
#include "reactor/macros.h"
#include "transfer/transports/transports.h"
#include "units/reader_state.h"

namespace feedline {
namespace {

// Ids survive a trip through JSON.
constexpr int64_t kLastEpoch = (int64_t{1} << 53U) - 2;
constexpr int64_t kMostRecounts = INT64_MAX / kEpochsInACount - 1;

absl::Status RefuseOptions(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::Status CheckOptions(const ReadOptions& options) {
  if (options.dataset_id.empty())
    return RefuseOptions("dataset_id is empty. Register a dataset first.");
  if (options.epoch < 0 || options.epoch > kLastEpoch)
    return RefuseOptions("epoch is ", options.epoch, ", but epochs count up from 0.");
  if (options.recounts < 0 || options.recounts > kMostRecounts ||
      (options.recounts > 0 && options.epoch >= kEpochsInACount - 1)) {
    return RefuseOptions("recounts is ", options.recounts, " and epoch is ", options.epoch,
                         ". Together they allow ", kMostRecounts, " counts of ",
                         kEpochsInACount - 1, " epochs.");
  }
  if (options.buffer_bytes < 1 || options.buffer_elements < 0) {
    return RefuseOptions("The buffer is ", options.buffer_bytes, " bytes and ",
                         options.buffer_elements, " elements. Give it a positive size.");
  }
  const bool coordinated = options.num_consumers != 0;
  if (options.consumer_index < 0 ||
      options.consumer_index >= (coordinated ? options.num_consumers : 1)) {
    return RefuseOptions("consumer_index is ", options.consumer_index, " and num_consumers is ",
                         options.num_consumers,
                         ". Give each consumer an index from 0, below their number.");
  }
  if (coordinated && options.job_name.empty())
    return RefuseOptions("Coordinated reads require a job_name. Give all consumers the same.");
  if (!options.trainer_id.empty()) {
    if (options.job_name.empty())
      return RefuseOptions(
          "Cross-trainer caching requires named jobs. Give all trainers one job_name.");
    if (coordinated)
      return RefuseOptions("Cross-trainer caching does not support coordinated reads. Choose one.");
    if (options.epoch > 0) {
      return RefuseOptions(
          "Cross-trainer caching requires infinite datasets and disallows multiple "
          "repetitions of the same dataset, but this is epoch ",
          options.epoch, ". Keep one iterator.");
    }
  }
  if (options.transport == kAutoTransport || options.transport == kUnaryTransport)
    return absl::OkStatus();
  return FindTransport(options.transport).status();
}

// Checks the options that need units, and fills in what they imply. Returns the state to resume.
absl::StatusOr<stored::ReaderState> SettleUnitOptions(ReadOptions& options) {
  if (options.rank < 0 || options.rank >= std::max<int64_t>(options.world_size, 1)) {
    return RefuseOptions("rank is ", options.rank, " and world_size is ", options.world_size,
                         ". Give each reader a rank from 0, below their number.");
  }
  const bool is_named = !options.job_name.empty();
  if (options.world_size > 1 && !is_named)
    return RefuseOptions("world_size is ", options.world_size,
                         ", so give all ranks the same job_name.");
  if (options.world_size == 0 && is_named && (options.ordered || !options.state.empty())) {
    return RefuseOptions(
        options.ordered ? "An order" : "A state",
        " cannot be kept by readers that share a job first come. Give each a rank and a "
        "world_size, or give no job_name.");
  }
  stored::ReaderState start;
  if (!options.state.empty()) {
    FL_ASSIGN_OR_RETURN(start, UnsealState(options.state));
    if (start.has_resumption() && options.seed.has_value() &&
        (!start.has_seed() || *options.seed != start.seed())) {
      return RefuseOptions("seed is ", *options.seed, ", but the state was saved with ",
                           start.has_seed() ? absl::StrCat(start.seed()) : "none",
                           ". Give the same.");
    }
    if (start.has_seed()) options.seed = start.seed();
    options.epoch = start.epoch();
  }
  const bool is_plain = options.sharding == ShardingPolicy::kDynamic &&
                        options.num_consumers == 0 && options.trainer_id.empty();
  if (is_plain && options.world_size == 1) options.job_name.clear();
  if (options.world_size == 0 && !is_named) options.world_size = 1;
  const wire::Reading reading = ReadingFor(options);
  FL_RETURN_IF_ERROR(CheckReading(reading));
  if (NeedsUnits(reading) && !is_plain) return NeedsDynamicShardingError();
  if (options.transport == kUnaryTransport && UsesLanes(reading))
    return RefuseOptions(
        "The transport 'unary' cannot serve ranks or keep an order. Choose 'auto'.");
  return start;
}

}  // namespace

absl::StatusOr<stored::ReaderState> SettleOptions(ReadOptions& options) {
  options.transport = absl::AsciiStrToLower(absl::StripAsciiWhitespace(options.transport));
  FL_ASSIGN_OR_RETURN(stored::ReaderState start, SettleUnitOptions(options));
  FL_RETURN_IF_ERROR(CheckOptions(options));
  return start;
}

absl::Status CheckCanSave(const ReadOptions& options) {
  if (options.sharding != ShardingPolicy::kDynamic || options.num_consumers != 0 ||
      !options.trainer_id.empty())
    return InexactStateError("that takes 'distributed_epoch', without consumers or a cache.");
  if (options.world_size == 0) {
    return InexactStateError(
        "the reader shares its job first come, and does not know what the others have taken. Give "
        "each reader a rank and a world_size, or give no job_name.");
  }
  if (options.transport == kUnaryTransport)
    return InexactStateError("the transport 'unary' carries no labels. Choose 'auto'.");
  return absl::OkStatus();
}

}  // namespace feedline
