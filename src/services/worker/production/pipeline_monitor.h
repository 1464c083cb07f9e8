#pragma once

#include <algorithm>
#include <atomic>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "feedline/engine.h"
#include "feedline/rpc_client.h"

namespace feedline {

// Tracks a pipeline's pace and its errors. It has no clock. One thread at a time reports to it, and
// any thread may call time_per_element.
class PipelineMonitor {
 public:
  // Trainers retry some errors without limit. Once such errors have lasted this long, trainers get
  // one that they do not retry.
  static constexpr absl::Duration kRetryPatience = absl::Minutes(5);

  int64_t elements() const { return elements_.load(std::memory_order_relaxed); }
  // Zero until two elements have been made, since the first pays for filling the pipeline's
  // buffers.
  absl::Duration time_per_element() const { return absl::Nanoseconds(nanoseconds_.load()); }
  // How long the pipeline's asynchronous stages take for an element, or zero. Only for the thread
  // that reports.
  absl::Duration modelled_time_per_element() const { return modelled_; }

  void OnElement(const Pipeline& pipeline, absl::Time began, absl::Time now) {
    failing_since_ = absl::InfiniteFuture();
    const int64_t earlier = elements();
    elements_.store(earlier + 1, std::memory_order_relaxed);
    if (earlier == 0) return;
    measured_ += (now - began - measured_) / std::min(earlier, kAveragedElements);
    // A pipeline that prefetches returns at once to a slow reader, and only it knows its real pace.
    if (now >= next_inquiry_) {
      modelled_ = pipeline.modelled_time_per_element();
      next_inquiry_ = now + kInquiryInterval;
    }
    nanoseconds_ = absl::ToDoubleNanoseconds(std::max(measured_, modelled_));
  }

  // Returns the error to give to a reader.
  absl::Status OnError(const absl::Status& error, absl::Time now) {
    if (!IsRetryable(error)) return error;
    failing_since_ = std::min(failing_since_, now);
    if (now - failing_since_ < kRetryPatience) return error;
    return absl::InternalError(
        absl::StrCat("The pipeline has made no element for ",
                     absl::FormatDuration(absl::Trunc(now - failing_since_, absl::Seconds(1))),
                     ", and keeps failing with ", error.ToString()));
  }

 private:
  static constexpr int64_t kAveragedElements = 64;
  static constexpr absl::Duration kInquiryInterval = absl::Milliseconds(100);

  std::atomic<int64_t> elements_ = 0;
  absl::Duration measured_;
  absl::Duration modelled_;
  absl::Time next_inquiry_ = absl::InfinitePast();
  absl::Time failing_since_ = absl::InfiniteFuture();
  std::atomic<double> nanoseconds_ = 0;
};

}  // namespace feedline
