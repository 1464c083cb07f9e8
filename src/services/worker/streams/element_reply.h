#pragma once

#include <optional>
#include <stop_token>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "feedline/wire/worker.pb.h"
#include "services/worker/production/task_meter.h"
#include "transfer/encoding/encoded_element.h"

namespace feedline {

using ElementCall = Call<wire::GetElementResponse>;

// How long a request that allows a skip waits first. Stock trainers ask again without a pause, but
// may have no other thread with which to read from other workers.
inline constexpr absl::Duration kSkipDelay = absl::Milliseconds(2);

void SendElement(const EncodedElement& element, ElementCall call, TaskMeter& meter);
void SendEndOfSequence(ElementCall call);
void SendSkip(ElementCall call);

// A handle through which one request for an element is answered, whether the request came by
// GetElement or by a stream.
class ElementReply {
 public:
  // No element means a skip.
  using Outcome = absl::StatusOr<std::optional<EncodedElement>>;

  ElementReply(std::stop_token cancel, absl::AnyInvocable<void(Outcome) &&> deliver)
      : cancel_(std::move(cancel)), deliver_(std::move(deliver)) {}

  bool cancelled() const { return cancel_.stop_requested(); }

  void Send(const EncodedElement& element) && { std::move(deliver_)(std::optional(element)); }
  void Skip() && { std::move(deliver_)(std::optional<EncodedElement>()); }
  void Fail(const absl::Status& error) && { std::move(deliver_)(error); }

 private:
  std::stop_token cancel_;
  absl::AnyInvocable<void(Outcome) &&> deliver_;
};

}  // namespace feedline
