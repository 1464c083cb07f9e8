#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "feedline/wire/stream.pb.h"
#include "transfer/encoding/encoded_element.h"
#include "transfer/encoding/received_element.h"

// A frame is a StreamResponse that carries elements. stream.proto gives the format.
namespace feedline {

inline constexpr int32_t kStreamVersion = 2;

// Returns the error for a reader that used `elements` elements which, while it was away, were given
// to other readers.
absl::Status ForfeitError(int64_t elements);

// Packs elements into a frame. It copies small pieces, and borrows large ones.
class FrameWriter {
 public:
  // Adds to `frame`'s layout.
  explicit FrameWriter(wire::StreamResponse& frame) : layout_(*frame.mutable_layout()) {}

  // An element, or a pipeline's error in its place.
  void Add(const absl::StatusOr<EncodedElement>& element);

  absl::Cord TakePayload() &&;

 private:
  void AddTensor(const Component& tensor, const EncodedElement& owner);
  void BeginPiece(size_t bytes);
  void Append(std::string_view bytes, const EncodedElement& owner);

  google::protobuf::RepeatedField<int64_t>& layout_;
  absl::Cord payload_;
  // Comes after payload_.
  std::string copied_;
};

// Cuts up a frame's payload without copying. If the payload is `private_memory`, its tensors may be
// changed in place. DATA_LOSS if the layout does not describe it.
absl::StatusOr<std::vector<ReceivedElement>> UnpackFrame(const wire::StreamResponse& frame,
                                                         const absl::Cord& payload,
                                                         bool private_memory);

}  // namespace feedline
