#include "plugin/tensors.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/delivery/values.h"
#include "reactor/macros.h"
#include "tensorflow/core/framework/allocation_description.pb.h"
#include "tensorflow/core/framework/tensor.pb.h"

namespace feedline {
namespace {

namespace tf = tensorflow;

class ReceivedBuffer final : public tf::TensorBuffer {
 public:
  explicit ReceivedBuffer(Tensor tensor)
      : TensorBuffer(tensor.block), bytes_(std::move(tensor.data)) {}

  size_t size() const override { return bytes_.size(); }
  TensorBuffer* root_buffer() override { return this; }
  void FillAllocationDescription(tf::AllocationDescription* description) const override {
    description->set_requested_bytes(static_cast<int64_t>(size()));
    description->set_allocator_name("feedline");
  }

 private:
  const absl::Cord bytes_;
};

absl::Status Unreadable(tf::DataType type, const tf::TensorShape& shape, size_t bytes) {
  return absl::DataLossError(absl::StrCat("A worker sent ", bytes, " bytes that are no ",
                                          tf::DataTypeString(type), " tensor of shape ",
                                          shape.DebugString(), "."));
}

}  // namespace

absl::StatusOr<tf::Tensor> ToTensorFlow(Tensor tensor, tf::Allocator* allocator) {
  const auto type = static_cast<tf::DataType>(tensor.dtype);
  const size_t bytes = tensor.data.size();
  tf::TensorShape shape;
  FL_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(tensor.shape, &shape));
  if (type == tf::DT_STRING) {
    FL_ASSIGN_OR_RETURN(const std::vector<std::string_view> values, SplitValues(tensor));
    tf::Tensor strings(allocator, type, shape);
    std::ranges::copy(values, strings.flat<tf::tstring>().data());
    return strings;
  }
  if (!tf::DataTypeCanUseMemcpy(type)) {
    tf::TensorProto message;
    tf::Tensor parsed;
    if (message.ParseFromString(SerializeTensor(tensor)) && parsed.FromProto(allocator, message))
      return parsed;
    return Unreadable(type, shape, bytes);
  }
  if (std::cmp_not_equal(shape.num_elements() * tf::DataTypeSize(type), bytes))
    return Unreadable(type, shape, bytes);
  if (tensor.block != nullptr) {
    return tf::Tensor(
        type, std::move(shape),
        tf::core::RefCountPtr<tf::TensorBuffer>(new ReceivedBuffer(std::move(tensor))));
  }
  tf::Tensor copy(allocator, type, shape);
  char* next = static_cast<char*>(copy.data());
  for (const std::string_view chunk : tensor.data.Chunks()) next += chunk.copy(next, chunk.size());
  return copy;
}

}  // namespace feedline
