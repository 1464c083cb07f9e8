#include "feedline/stream.h"

namespace feedline::internal {

StreamHold HoldForWriting(std::shared_ptr<StreamEnd> end, StreamHold inner) {
  return {nullptr, [end = std::move(end), inner = std::move(inner)](const void*) {
            if (!end->ended())
              end->Abort(absl::CancelledError("The stream was dropped. Try again."));
          }};
}

}  // namespace feedline::internal
