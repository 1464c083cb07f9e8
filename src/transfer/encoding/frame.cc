#include "transfer/encoding/frame.h"

#include <utility>

#include "reactor/macros.h"
#include "transfer/encoding/varint.h"

namespace feedline {
namespace {

constexpr int64_t kResponseTag = -1;
constexpr int64_t kErrorTag = -2;
constexpr size_t kMinAlignedBytes = 1024;

size_t PaddingBefore(size_t piece_bytes, size_t offset) {
  return piece_bytes < kMinAlignedBytes ? 0 : -offset % kTensorAlignment;
}

absl::Status BadLayout() {
  return absl::DataLossError("A worker sent a frame whose layout does not match its payload.");
}

class FrameParser {
 public:
  FrameParser(absl::Span<const int64_t> layout, const absl::Cord& payload, bool private_memory)
      : layout_(layout), payload_(payload), next_(payload.char_begin()), private_(private_memory) {}

  bool done() const { return layout_.empty(); }

  absl::Status Parse(ReceivedElement& received) {
    const size_t start = offset_;
    const int64_t tag = layout_.front();
    layout_.remove_prefix(1);
    if (tag >= 0) {
      for (int64_t i = 0; i < tag; ++i)
        FL_RETURN_IF_ERROR(ParseTensor(received.tensors.emplace_back()));
    } else if (tag == kResponseTag) {
      FL_ASSIGN_OR_RETURN(const absl::Cord bytes, TakePiece());
      wire::GetElementResponse response;
      if (!response.ParseFromString(bytes)) return BadLayout();
      received = ReceivedElement::Of(std::move(response));
    } else {
      const int64_t code = TakeCount();
      FL_ASSIGN_OR_RETURN(const absl::Cord message, TakePiece());
      if (tag != kErrorTag || code <= 0 || code > INT32_MAX) return BadLayout();
      received.error = {static_cast<absl::StatusCode>(code), std::string(message)};
    }
    received.credit_bytes = offset_ - start + EncodedElement::kOverheadBytes;
    return absl::OkStatus();
  }

 private:
  // Negative if there is none.
  int64_t TakeCount() {
    if (layout_.empty()) return -1;
    const int64_t count = layout_.front();
    layout_.remove_prefix(1);
    return count;
  }

  absl::StatusOr<absl::Cord> TakePiece() {
    const int64_t size = TakeCount();
    if (size < 0) return BadLayout();
    const size_t padding = PaddingBefore(size, offset_);
    if (padding + size > payload_.size() - offset_) return BadLayout();
    offset_ += padding + size;
    if (padding > 0) absl::Cord::Advance(&next_, padding);
    return size == 0 ? absl::Cord() : absl::Cord::AdvanceAndRead(&next_, size);
  }

  absl::Status ParseTensor(Tensor& tensor) {
    const int64_t dtype = TakeCount();
    const int64_t rank = TakeCount();
    if (dtype <= 0 || dtype > INT32_MAX || rank < 0 || std::cmp_greater(rank, layout_.size()))
      return BadLayout();
    tensor.dtype = static_cast<int>(dtype);
    for (int64_t i = 0; i < rank; ++i) tensor.shape.push_back(TakeCount());
    FL_ASSIGN_OR_RETURN(tensor.data, TakePiece());
    if (private_) OfferBlock(tensor);
    return CheckShape(tensor);
  }

  absl::Span<const int64_t> layout_;
  const absl::Cord& payload_;
  absl::Cord::CharIterator next_;
  size_t offset_ = 0;
  const bool private_;
};

}  // namespace

void FrameWriter::Add(const absl::StatusOr<EncodedElement>& element) {
  if (!element.ok()) {
    layout_.Add(kErrorTag);
    layout_.Add(element.status().raw_code());
    BeginPiece(element.status().message().size());
    copied_.append(element.status().message());
  } else if (const auto* bare = std::get_if<BareElement>(element->encoding().get())) {
    layout_.Add(std::ssize(bare->element.components));
    for (const Component& tensor : bare->element.components) AddTensor(tensor, *element);
  } else {
    const auto& response = std::get<absl::Cord>(*element->encoding());
    layout_.Add(kResponseTag);
    BeginPiece(response.size());
    for (const std::string_view chunk : response.Chunks()) Append(chunk, *element);
  }
}

absl::Cord FrameWriter::TakePayload() && {
  payload_.Append(std::move(copied_));
  return std::move(payload_);
}

void FrameWriter::AddTensor(const Component& tensor, const EncodedElement& owner) {
  layout_.Add(tensor.dtype);
  layout_.Add(std::ssize(tensor.shape));
  layout_.Add(tensor.shape.begin(), tensor.shape.end());
  std::string lengths;
  size_t bytes = 0;
  for (const std::string_view piece : tensor.data) {
    if (tensor.dtype == wire::DT_STRING) AppendVarint(lengths, piece.size());
    bytes += piece.size();
  }
  BeginPiece(lengths.size() + bytes);
  copied_.append(lengths);
  for (const std::string_view piece : tensor.data) Append(piece, owner);
}

void FrameWriter::BeginPiece(size_t bytes) {
  layout_.Add(static_cast<int64_t>(bytes));
  copied_.append(PaddingBefore(bytes, payload_.size() + copied_.size()), '\0');
}

void FrameWriter::Append(std::string_view bytes, const EncodedElement& owner) {
  if (bytes.size() < kMinBorrowedBytes) {
    copied_.append(bytes);
    return;
  }
  if (!copied_.empty()) payload_.Append(std::exchange(copied_, {}));
  payload_.Append(absl::MakeCordFromExternal(bytes, [alive = owner.encoding()] {}));
}

absl::StatusOr<std::vector<ReceivedElement>> UnpackFrame(const wire::StreamResponse& frame,
                                                         const absl::Cord& payload,
                                                         bool private_memory) {
  std::vector<ReceivedElement> elements;
  // A tensor takes at least three numbers, and its element one more.
  elements.reserve(std::min(frame.layout_size() / 4, 4096));
  for (FrameParser parser(frame.layout(), payload, private_memory); !parser.done();)
    FL_RETURN_IF_ERROR(parser.Parse(elements.emplace_back()));
  return elements;
}

absl::Status ForfeitError(int64_t elements) {
  return absl::DataLossError(absl::StrCat(
      "This reader was cut off or suspended until the job's other readers had nothing else left, "
      "so they were given up to ",
      elements, " elements that it has used too. Read on with the next epoch."));
}

}  // namespace feedline
