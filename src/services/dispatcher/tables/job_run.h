#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/time/time.h"
#include "feedline/stored/state.pb.h"
#include "services/dispatcher/tables/trainer_table.h"

namespace feedline {

// What is known of a reader that asks to join a named job.
struct Applicant {
  // Identifies the reader's process. For TensorFlow's `distribute`, it identifies the registration.
  // It is 0 for TensorFlow's from_dataset_id, whose readers cannot be told apart.
  uint64_t trainer = 0;
  absl::Time asked_at;
  absl::Time trainer_started = absl::InfiniteFuture();
  // Set if a dataset object asks for its first epoch.
  std::optional<absl::Time> dataset_made;
  // The epoch that the reader wants. It is absent for TensorFlow's `distribute`, which says that
  // only later.
  std::optional<int64_t> ordinal;
  bool other_pipeline = false;
  // The epoch that it wants has ended, or was freed.
  bool epoch_is_over = false;
  // Its own trainer is reading the job through another reader.
  bool trainer_is_reading = false;
};

// One run of a named job: the trainers that read it together, from their start to their exit.
//
// A slow reader of this run and a restarted program send the same requests. But the slow reader
// must see its epoch end, and the restarted program must get data. This class tells them apart, and
// says so when it cannot. A state machine with no I/O, clock or lock.
class JobRun {
 public:
  // A TensorFlow reader that is alive sends a heartbeat well within this.
  static constexpr absl::Duration kStockSilence = absl::Seconds(5);
  // No rank starts this long after the others have stopped reading.
  static constexpr absl::Duration kLongestLateness = absl::Minutes(5);
  // A run that has given no sign for this long is over, whatever else is known.
  static constexpr absl::Duration kLongestSilence = absl::Hours(1);

  enum class Ruling : uint8_t {
    kJoin,
    kNewRun,
    // Some reader of the run may still answer. Ask again shortly.
    kWait,
    // The applicant was a member of the run before this one.
    kSuperseded,
    // The run is alive, and has another pipeline.
    kOtherPipeline,
    // The applicant may be a late reader or a new run. Letting it join could give it no data, and
    // beginning a new run could repeat data.
    kAmbiguous,
  };

  // What the job's kind allows.
  struct Terms {
    // Trainers come and go at will, as with a cross-trainer cache.
    bool open_to_all = false;
    // No epoch ends, so a reader that joins by mistake still gets data.
    bool endless = false;
    // Consumers that have all left cannot be joined.
    bool coordinated = false;
  };

  // Adds to `roll_call` the trainers that should be asked whether they still run.
  Ruling Judge(const Applicant& applicant, const Terms& terms, const TrainerTable& trainers,
               absl::Time now, std::vector<uint64_t>& roll_call) const;

  void OnReaderHeard(absl::Time now) {
    last_sign = now;
    stock_reader_lapsed = false;
  }

  // Removes members that can be spared, once there are many. Returns them.
  std::vector<uint64_t> Prune(const TrainerTable& trainers, absl::Time now);

  // Counts the runs that the job had before this one.
  int64_t number = 0;
  // The run's trainers. Those of the previous run are kept too, so that one which was only frozen
  // gets an error when it returns.
  absl::btree_map<uint64_t, stored::Member> members;
  // When a reader last called.
  absl::Time last_sign = absl::InfinitePast();
  // TensorFlow's readers count as alive until then, even without a sign.
  absl::Time stock_expected_until = absl::InfinitePast();
  int64_t highest_ordinal = 0;
  bool unread = true;
  bool only_feedline_readers = true;
  // TensorFlow's readers that send heartbeats, and whether one has timed out since the last sign.
  size_t stock_readers = 0;
  bool stock_reader_lapsed = false;

 private:
  static constexpr size_t kFewMembers = 1024;

  bool PlainlyBelongs(const Applicant& applicant, const stored::Member* member) const;
  Ruling JudgeWithNobodyLeft(const Applicant& applicant, const Terms& terms, absl::Time now) const;

  size_t prune_at_ = kFewMembers;
};

}  // namespace feedline
