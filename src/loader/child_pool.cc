#include "loader/child_pool.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <tuple>
#include <utility>

#include "loader/cursor.h"
#include "loader/message_socket.h"
#include "reactor/macros.h"
#include "transfer/transports/shared_loans.h"

namespace feedline::loader {

struct ChildPool::Child {
  Child() = default;
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    for (const std::shared_ptr<shm::Loans>& region : regions) region->Disconnect();
  }

  absl::Status MapRegion(const std::optional<Descriptor>& memory, size_t bytes) {
    // The kernel drops a descriptor for which the receiver has no room.
    if (!memory.has_value()) {
      return absl::ResourceExhaustedError(
          "The loader needs one spare file descriptor, and this process has none. Close some "
          "files, or raise the limit with 'ulimit -n'.");
    }
    shm::Region region = shm::MapRegion(MAP_SHARED, memory->get(), bytes);
    if (region == nullptr) {
      return absl::ErrnoToStatus(
          errno, "The loader cannot map a worker's batches. Raise the limit with 'ulimit -v'");
    }
    if (regions.empty()) cursor = reinterpret_cast<const Cursor*>(region.get());
    regions.push_back(std::make_shared<shm::Loans>(std::move(region)));
    return absl::OkStatus();
  }

  absl::StatusOr<absl::Cord> Lend(const wire::BatchPart& part) const {
    wire::SharedBlock block;
    block.set_offset(part.block().offset());
    block.set_size(part.size());
    return regions.at(part.block().region())->Lend(block);
  }

  size_t LentBytes() const {
    size_t bytes = 0;
    for (const std::shared_ptr<shm::Loans>& region : regions) bytes += region->lent_bytes();
    return bytes;
  }

  // Null once the child has gone. Its regions stay, with the results that it finished.
  std::unique_ptr<MessageSocket> socket;
  std::vector<std::shared_ptr<shm::Loans>> regions;
  const Cursor* cursor = nullptr;
  wire::ToChild unsent;
};

ChildPool::ChildPool(const RequestBook::Options& options) : book_(options) {
  for (int slot = 0; slot < options.slots; ++slot) children_.push_back(std::make_unique<Child>());
}

ChildPool::~ChildPool() = default;

void ChildPool::Attach(int slot, int fd, std::string_view instruction) {
  children_[slot] = std::make_unique<Child>();
  Child& child = *children_[slot];
  child.socket = std::make_unique<MessageSocket>(fd);
  child.unsent.add_requests()->set_payload(instruction);
  for (wire::BatchRequest& request : book_.Revive(slot))
    *child.unsent.add_requests() = std::move(request);
  Send(slot);
}

void ChildPool::Instruct(int slot, std::string_view instruction) {
  children_[slot]->unsent.add_requests()->set_payload(instruction);
  Send(slot);
}

void ChildPool::Submit(uint64_t number, std::optional<int> slot, std::string_view payload) {
  wire::BatchRequest request;
  request.set_number(last_number_ = number);
  request.set_payload(payload);
  const int chosen = book_.Add(request, slot);
  *children_[chosen]->unsent.add_requests() = std::move(request);
}

void ChildPool::Flush() {
  for (int slot = 0; slot < std::ssize(children_); ++slot) Send(slot);
}

void ChildPool::Send(int slot) {
  Child& child = *children_[slot];
  if (child.socket == nullptr) return child.unsent.Clear();
  bool has_news = !child.unsent.requests().empty() || child.unsent.withdrawn_below() != 0;
  for (const std::shared_ptr<shm::Loans>& region : child.regions) {
    std::string released = region->TakeReleased();
    has_news |= !released.empty();
    child.unsent.add_released(std::move(released));
  }
  if (has_news) child.socket->Queue(child.unsent);
  child.unsent.Clear();
  // A child that has gone may have left results, and Read finds its end after those.
  std::ignore = child.socket->SendSome();
}

absl::StatusOr<ChildPool::Event> ChildPool::Take() {
  if (std::optional<RequestBook::Taken> taken = book_.Take()) return Open(*std::move(taken));
  if (const std::optional<int> slot = book_.SlotToReplace()) return Vacancy{*slot};
  return Nothing{};
}

absl::Status ChildPool::Wait(std::chrono::milliseconds patience) {
  Flush();
  const uint64_t before = arrivals_;
  if (book_.HasRoomToDeepen()) {
    FL_RETURN_IF_ERROR(Exchange(std::chrono::milliseconds(0)));
    if (book_.HasResult() || book_.SlotToReplace().has_value() || book_.Deepen())
      return absl::OkStatus();
  }
  return arrivals_ == before ? Exchange(patience) : absl::OkStatus();
}

absl::Status ChildPool::Exchange(std::chrono::milliseconds patience) {
  std::vector<pollfd> watched(children_.size(), {.fd = -1});
  for (size_t slot = 0; slot < children_.size(); ++slot) {
    if (const MessageSocket* socket = children_[slot]->socket.get()) {
      watched[slot].fd = socket->fd();
      watched[slot].events = socket->has_queued() ? POLLIN | POLLOUT : POLLIN;
    }
  }
  if (poll(watched.data(), watched.size(), static_cast<int>(patience.count())) <= 0)
    return absl::OkStatus();
  for (int slot = 0; slot < std::ssize(watched); ++slot) {
    if ((watched[slot].revents & POLLOUT) != 0) Send(slot);
    if ((watched[slot].revents & ~POLLOUT) != 0) FL_RETURN_IF_ERROR(Read(slot));
  }
  return absl::OkStatus();
}

absl::Status ChildPool::Read(int slot) {
  Child& child = *children_[slot];
  if (!child.socket->Receive(/*wait=*/false).ok()) {
    child.socket = nullptr;
    book_.Lose(slot);
    return absl::OkStatus();
  }
  wire::FromChild message;
  while (child.socket->Pop(message)) {
    if (message.has_region_bytes()) {
      FL_RETURN_IF_ERROR(child.MapRegion(child.socket->PopDescriptor(), message.region_bytes()));
      continue;
    }
    ++arrivals_;
    if (!book_.Complete(slot, *message.mutable_result())) Discard({{slot, message.result()}});
  }
  return absl::OkStatus();
}

absl::StatusOr<ChildPool::Batch> ChildPool::Open(RequestBook::Taken taken) {
  const Child& child = *children_[taken.slot];
  wire::BatchResult& result = taken.result;
  Batch batch{.number = result.number(),
              .slot = taken.slot,
              .checksum = result.checksum(),
              .note = std::move(*result.mutable_note()),
              .busy_nanoseconds = result.busy_nanoseconds(),
              .cpu_nanoseconds = result.cpu_nanoseconds()};
  const bool may_keep =
      child.LentBytes() < std::max(kMostKeptBytes / children_.size(), 4 * book_.result_bytes());
  absl::Cord bundle(result.inline_bundle());
  bundle.Flatten();
  if (result.has_shared_bundle()) {
    FL_ASSIGN_OR_RETURN(bundle, child.Lend(result.shared_bundle()));
  }
  size_t bundled = 0;
  for (const wire::BatchPart& part : result.parts()) {
    if (part.has_block()) {
      FL_ASSIGN_OR_RETURN(absl::Cord bytes, child.Lend(part));
      batch.parts.push_back({std::move(bytes), may_keep});
    } else {
      batch.parts.push_back({bundle.Subcord(bundled, part.size())});
      bundled += part.size();
    }
  }
  return batch;
}

// Their blocks go back to the children as they are destroyed.
void ChildPool::Discard(std::vector<RequestBook::Taken> results) {
  for (RequestBook::Taken& taken : results) std::ignore = Open(std::move(taken));
}

void ChildPool::Retire(int slot) { Discard(book_.Retire(slot)); }

void ChildPool::Clear() {
  Discard(book_.Clear());
  for (const std::unique_ptr<Child>& child : children_)
    child->unsent.set_withdrawn_below(last_number_ + 1);
  Flush();
}

ChildPool::Whereabouts ChildPool::Locate(int slot) const {
  const Cursor* cursor = children_[slot]->cursor;
  if (cursor == nullptr) return {};
  return {cursor->request.load(), cursor->sample.load(), cursor->replayed.load()};
}

}  // namespace feedline::loader
