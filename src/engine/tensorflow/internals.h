#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "tensorflow/core/common_runtime/dma_helper.h"
#include "tensorflow/core/data/standalone.h"
#include "xla/tsl/profiler/backends/cpu/traceme_recorder.h"

// Every use that the engine makes of TensorFlow's private parts, each with its reason.
// test/python/test_internals.py checks the assumptions that the compiler cannot.
namespace feedline::tf_internals {

using tensorflow::data::standalone::Dataset;
using Runner = std::function<void(std::function<void()>)>;

// A standalone dataset offers no way to cancel its iterators, or to choose their threads.
inline void CancelIterators(Dataset& dataset);
inline void ReplaceOpThreads(Dataset& dataset, Runner runner);

// An explicit instantiation may name a private member, and stops compiling if that member goes.
template <tensorflow::CancellationManager Dataset::* kCancellation, Runner Dataset::* kRunner,
          std::unique_ptr<tensorflow::thread::ThreadPool> Dataset::* kPool>
struct DatasetAccess {
  friend void CancelIterators(Dataset& dataset) { (dataset.*kCancellation).StartCancel(); }
  friend void ReplaceOpThreads(Dataset& dataset, Runner runner) {
    dataset.*kRunner = std::move(runner);
    (dataset.*kPool).reset();
  }
};
template struct DatasetAccess<&Dataset::cancellation_manager_, &Dataset::runner_,
                              &Dataset::interop_threadpool_>;

// Returns whether a tensor is a slice that keeps a much larger buffer alive. The public
// AllocatedBytes gives the slice's own size, and FillDescription is too slow for each element.
inline bool IsSmallSlice(tensorflow::Tensor& tensor) {
  tensorflow::TensorBuffer* buffer = tensorflow::DMAHelper::buffer(&tensor);
  return buffer != nullptr && buffer->root_buffer()->size() > buffer->size() + buffer->size() / 4;
}

// This recorder lies under the public ProfilerSession. A session's events cannot be counted without
// ending it, and the next session would discard every event that was under way.
using Recorder = tsl::profiler::TraceMeRecorder;

}  // namespace feedline::tf_internals
