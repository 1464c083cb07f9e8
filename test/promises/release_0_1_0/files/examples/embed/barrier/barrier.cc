#include "barrier/barrier.h"

#include "absl/strings/str_cat.h"

namespace example {
namespace {

constexpr feedline::Method<WaitRequest, WaitResponse> kWait{.path = "/example.Barrier/Wait",
                                                            .max_request_bytes = 1024};

}  // namespace

BarrierService::BarrierService(feedline::EventLoop& loop) : loop_(loop) {
  service_.Handle(kWait, [this](const WaitRequest& request, feedline::Call<WaitResponse> call) {
    if (request.parties() < 1 || request.parties() > kMaxParties) {
      std::move(call).Fail(absl::InvalidArgumentError(
          absl::StrCat("parties is ", request.parties(), ", but must be from 1 to ", kMaxParties)));
      return;
    }
    loop_.Post([this, key = Key(request.name(), request.parties()),
                call = std::move(call)]() mutable { Arrive(key, std::move(call)); });
  });
}

BarrierService::~BarrierService() {
  service_.Close();
  // After whatever the handlers have posted.
  loop_.RunAndWait([this] { groups_.clear(); });
}

size_t BarrierService::waiting() const {
  size_t count = 0;
  for (const auto& [key, group] : groups_) {
    for (const auto& call : group.calls) count += call.cancelled() ? 0 : 1;
  }
  return count;
}

void BarrierService::Arrive(const Key& key, feedline::Call<WaitResponse> call) {
  if (groups_.size() == kMaxGroups && !groups_.contains(key)) {
    std::move(call).Fail(absl::ResourceExhaustedError("Too many barriers. Try again later."));
    return;
  }
  Group& group = groups_[key];
  std::erase_if(group.calls, [](const auto& earlier) { return earlier.cancelled(); });
  if (group.calls.empty())
    group.give_up = loop_.StartTimer(kPatience, [this, key] { GiveUp(key); });
  group.calls.push_back(std::move(call));
  if (std::ssize(group.calls) < key.second) return;

  WaitResponse response;
  for (auto& waiting : group.calls) {
    std::move(waiting).Finish(response);
    response.set_rank(response.rank() + 1);
  }
  groups_.erase(key);
}

void BarrierService::GiveUp(const Key& key) {
  auto& calls = groups_.at(key).calls;
  const absl::Status late = absl::DeadlineExceededError(
      absl::StrCat("Only ", calls.size(), " of ", key.second, " came to '", key.first, "'."));
  for (auto& call : calls) std::move(call).Fail(late);
  groups_.erase(key);
}

}  // namespace example
