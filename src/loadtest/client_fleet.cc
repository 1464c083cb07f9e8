#include "loadtest/client_fleet.h"

#include <atomic>
#include <deque>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "client/client.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

constexpr size_t kCacheLineBytes = 64;
// For this long one reader may keep its thread from the others.
constexpr absl::Duration kTurnLength = absl::Microseconds(500);

size_t Touch(const Tensors& element) {
  size_t bytes = 0;
  for (const Tensor& tensor : element) {
    for (const std::string_view chunk : tensor.data.Chunks()) {
      const volatile char* const first = chunk.data();
      for (size_t at = 0; at < chunk.size(); at += kCacheLineBytes) std::ignore = +first[at];
    }
    bytes += tensor.data.size();
  }
  return bytes;
}

class ClientFleet final : public Fleet {
 public:
  using Fleet::Fleet;

  ~ClientFleet() override {
    stopping_ = true;
    for (Member& member : members_) member.reader->Close();
    // Turns that were posted meanwhile refer to the members.
    for (Member& member : members_) member.thread.loop.Stop();
  }

  void Add(size_t thread_index, std::unique_ptr<Reader> reader) {
    Thread& home = thread(thread_index);
    Member& member = members_.emplace_back(home, std::move(reader), home.loop.Now());
    home.loop.Post([this, &member] {
      member.elements = &member.thread.counts.emplace_back();
      TakeTurn(member);
    });
  }

 private:
  struct Member {
    Thread& thread;
    std::unique_ptr<Reader> reader;
    absl::Time asked_at;
    bool started = false;
    uint64_t* elements = nullptr;
  };

  void PostTurn(Member& member) {
    member.thread.loop.Post([this, &member] { TakeTurn(member); });
  }

  void TakeTurn(Member& member) {
    if (stopping_) return;
    ReadTally& tally = member.thread.tally;
    const absl::Time end = member.thread.loop.Now() + kTurnLength;
    Tensors element;
    do {
      const absl::StatusOr<Reader::Step> step = member.reader->Next(element, absl::ZeroDuration());
      if (step.ok() && *step == Reader::Step::kNotYet) break;
      if (!std::exchange(member.started, true)) ++tally.readers_started;
      if (!step.ok() || *step == Reader::Step::kEnd) {
        tally.fatal.Update(step.status());
        ++tally.readers_ended;
        return;
      }
      ++tally.elements;
      ++*member.elements;
      tally.tensor_bytes += Touch(element);
      const absl::Time now = member.thread.loop.Now();
      tally.latency.Add(now - std::exchange(member.asked_at, now));
    } while (member.asked_at < end);
    member.reader->WhenReady([this, &member] { PostTurn(member); });
  }

  std::deque<Member> members_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Fleet>> StartClientFleet(const ClientConfig& config,
                                                        ReadOptions options, size_t readers,
                                                        size_t threads,
                                                        size_t connections_per_worker) {
  // An unnamed job goes as soon as its reader has.
  if (readers > 1)
    options.job_name = absl::StrCat(kTemporaryJobPrefix, absl::Uniform<uint64_t>(absl::BitGen()));
  std::vector<std::unique_ptr<Client>> clients(threads);
  for (std::unique_ptr<Client>& client : clients) {
    FL_ASSIGN_OR_RETURN(client,
                        NewClient(config, {.connections_per_worker = connections_per_worker}));
  }
  auto fleet = std::make_unique<ClientFleet>(threads);
  for (size_t i = 0; i < readers; ++i) {
    FL_ASSIGN_OR_RETURN(std::unique_ptr<Reader> reader, clients[i % threads]->Read(options));
    fleet->Add(i % threads, std::move(reader));
  }
  return fleet;
}

}  // namespace feedline
