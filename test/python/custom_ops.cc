// A user's op library: the ops Triple, Crash and FailOnce, and a file system in which `echo://TEXT`
// holds TEXT.

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/strip.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/env.h"
#include "tensorflow/core/platform/null_file_system.h"

namespace tensorflow {
namespace {

class TripleOp final : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    context->set_output(0, Tensor(3 * context->input(0).scalar<int64_t>()()));
  }
};

class CrashOp final : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* /*context*/) override { std::ignore = std::raise(SIGKILL); }
};

// Passes a number on, but fails the first time that this process meets one that ends in 50.
class FailOnceOp final : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    static std::array<std::atomic<bool>, 1000> has_failed;
    const int64_t number = context->input(0).scalar<int64_t>()();
    OP_REQUIRES(context, number % 100 != 50 || has_failed.at(number / 100).exchange(true),
                absl::UnavailableError("The storage is busy."));
    context->set_output(0, context->input(0));
  }
};

class EchoFile final : public RandomAccessFile {
 public:
  explicit EchoFile(std::string text) : text_(std::move(text)) {}

  absl::Status Read(uint64 offset, size_t size, absl::string_view* result,
                    char* scratch) const override {
    *result = {scratch, offset < text_.size() ? text_.copy(scratch, size, offset) : 0};
    return result->size() == size ? absl::OkStatus() : absl::OutOfRangeError("end of file");
  }

 private:
  const std::string text_;
};

class EchoFileSystem final : public NullFileSystem {
 public:
  using NullFileSystem::NewRandomAccessFile;

  absl::Status NewRandomAccessFile(const std::string& path, TransactionToken* /*token*/,
                                   std::unique_ptr<RandomAccessFile>* file) override {
    *file = std::make_unique<EchoFile>(std::string(absl::StripPrefix(path, "echo://")));
    return absl::OkStatus();
  }
};

}  // namespace

REGISTER_OP("Triple").Input("x: int64").Output("y: int64").SetShapeFn(shape_inference::ScalarShape);
REGISTER_KERNEL_BUILDER(Name("Triple").Device(DEVICE_CPU), TripleOp);
REGISTER_OP("Crash").Output("y: int64").SetIsStateful().SetShapeFn(shape_inference::ScalarShape);
REGISTER_KERNEL_BUILDER(Name("Crash").Device(DEVICE_CPU), CrashOp);
REGISTER_OP("FailOnce")
    .Input("x: int64")
    .Output("y: int64")
    .SetShapeFn(shape_inference::ScalarShape);
REGISTER_KERNEL_BUILDER(Name("FailOnce").Device(DEVICE_CPU), FailOnceOp);
REGISTER_FILE_SYSTEM("echo", EchoFileSystem);

}  // namespace tensorflow
