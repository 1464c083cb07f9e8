#include "feedline/transport.h"

#include <array>
#include <mutex>
#include <random>

#include "client/client_fixture.h"
#include "transfer/transports/transports.h"

namespace feedline {
namespace {

// Carries each payload as its own locator, and now and then breaks the connection, at either end.
class BrittleTransport final : public Transport {
 public:
  absl::StatusOr<std::unique_ptr<Sender>> NewSender(std::string_view /*request*/,
                                                    Reserve /*reserve*/) override {
    return std::make_unique<End>(*this);
  }
  absl::StatusOr<std::unique_ptr<Receiver>> NewReceiver() override {
    return std::make_unique<End>(*this);
  }

  std::atomic<int> breaks = 0;

 private:
  struct End final : Sender, Receiver {
    explicit End(BrittleTransport& transport) : transport(transport) {}
    std::optional<std::string> Send(const absl::Cord& payload) override {
      return std::string(payload);
    }
    absl::Status OnNote(std::string_view /*note*/) override { return transport.Chance(); }
    absl::StatusOr<absl::Cord> Receive(std::string_view locator) override {
      if (absl::Status status = transport.Chance(); !status.ok()) return status;
      return absl::Cord(locator);
    }
    std::string TakeNote() override { return "note"; }
    BrittleTransport& transport;
  };

  absl::Status Chance() {
    std::scoped_lock lock(mutex_);
    if (random_() % 5 != 0) return absl::OkStatus();
    ++breaks;
    return absl::UnavailableError("snap");
  }

  std::mutex mutex_;
  std::mt19937 random_{1};
};

using TransportTest = ClientFixture;

TEST_F(TransportTest, BrokenConnectionsLoseAndRepeatNothing) {
  static const auto brittle = std::make_shared<BrittleTransport>();
  static const absl::Status registered = RegisterTransport("brittle", brittle);
  ASSERT_TRUE(IsOk(registered));
  cluster.AddWorker();
  ReadOptions job = Job({.element_bytes = 50, .count = 1500}, " Brittle ");
  job.buffer_elements = 16;
  EXPECT_EQ(ReadAll(*Open(job)), UpTo(1500));
  EXPECT_GT(brittle->breaks, 10);

  cluster.AddWorker();
  ++job.epoch;
  auto others = std::async([&] { return ReadAll(*Open(job)); });
  std::vector<int64_t> seen = ReadAll(*Open(job), 200);
  std::ranges::copy(others.get(), std::back_inserter(seen));
  EXPECT_EQ(Sorted(seen), UpTo(1500));
}

// Takes all the memory that it can get for each payload, and gives it all back when asked.
class HoardingTransport final : public Transport {
 public:
  absl::StatusOr<std::unique_ptr<Sender>> NewSender(std::string_view /*request*/,
                                                    Reserve reserve) override {
    return std::make_unique<Hoarder>(*this, std::move(reserve));
  }
  absl::StatusOr<std::unique_ptr<Receiver>> NewReceiver() override {
    return Must(FindTransport("stream"))->NewReceiver();
  }

  std::atomic<bool> hoards = true;
  std::atomic<size_t> ever_granted = 0;
  std::atomic<int> trims = 0;

 private:
  struct Hoarder final : Sender {
    Hoarder(HoardingTransport& transport, Reserve reserve)
        : transport(transport), reserve(std::move(reserve)) {}
    std::optional<std::string> Send(const absl::Cord& /*payload*/) override {
      constexpr size_t kStep = 1000;
      for (; transport.hoards && reserve(kStep); held += kStep) transport.ever_granted += kStep;
      return std::nullopt;
    }
    size_t Trim() override {
      ++transport.trims;
      return held.exchange(0);
    }
    HoardingTransport& transport;
    Reserve reserve;
    std::atomic<size_t> held = 0;
  };
};

TEST(TransportMemoryTest, ASenderHoldsAnEighthOfTheLimitUntilItIsTrimmed) {
  static const auto hoarding = std::make_shared<HoardingTransport>();
  static const absl::Status registered = RegisterTransport("hoarding", hoarding);
  ASSERT_TRUE(IsOk(registered));
  hoarding->hoards = false;
  hoarding->ever_granted = 0;
  hoarding->trims = 0;
  FakeClock clock;
  TestCluster cluster({.clock = &clock});
  cluster.AddWorker({.memory_limit = 800'000});
  const auto client = Must(NewClient({cluster.dispatcher().BoundAddress()}));
  const auto reader = Must(client->Read({.dataset_id = cluster.Register({.element_bytes = 50}),
                                         .sharding = ShardingPolicy::kOff,
                                         .transport = "hoarding",
                                         .buffer_elements = 1}));
  // With nothing reserved, it costs the pool no job.
  ReadAll(*reader, 20);
  clock.Advance(absl::Seconds(4));
  ReadAll(*reader, 20);
  hoarding->hoards = true;
  ReadAll(*reader, 20);
  EXPECT_EQ(hoarding->trims, 0);
  EXPECT_EQ(hoarding->ever_granted, 100'000);
  clock.Advance(absl::Seconds(4));
  EXPECT_TRUE(Eventually([&] {
    ReadAll(*reader, 1);
    return hoarding->ever_granted == 200'000;
  }));
}

TEST(TransportRegistryTest, RefusesNamesThatAreTakenOrCannotBeChosen) {
  const auto transport = std::make_shared<BrittleTransport>();
  EXPECT_TRUE(Fails(RegisterTransport("auto", transport), Code::kAlreadyExists));
  EXPECT_TRUE(Fails(RegisterTransport("RDMA", transport), Code::kInvalidArgument, "lower-case"));
}

class SharedMemoryTest : public testing::Test {
 protected:
  std::unique_ptr<Transport::Sender> Connect(Transport::Receiver& receiver) {
    return Must(transport_->NewSender(receiver.Request(), [this](size_t bytes) {
      return bytes <= room_ && (room_ -= bytes, true);
    }));
  }

  const std::shared_ptr<Transport> transport_ = Must(FindTransport("shm"));
  const std::unique_ptr<Transport::Receiver> receiver_ = Must(transport_->NewReceiver());
  size_t room_ = 8192;
};

TEST_F(SharedMemoryTest, ABlockIsReusedOnlyOnceItsPayloadIsGone) {
  const auto sender = Connect(*receiver_);
  ASSERT_TRUE(IsOk(receiver_->OnGreeting(sender->Greeting())));
  const absl::Cord first(std::string(8000, 'a'));
  const absl::Cord second(std::string(8000, 'b'));
  absl::Cord kept = Must(receiver_->Receive(sender->Send(first).value_or("")));
  EXPECT_EQ(receiver_->TakeNote(), "");
  EXPECT_EQ(sender->Send(second), std::nullopt);
  EXPECT_TRUE(kept == first);

  kept = absl::Cord();
  const std::string note = receiver_->TakeNote();
  EXPECT_TRUE(IsOk(sender->OnNote(note)));
  EXPECT_TRUE(Fails(sender->OnNote(note), Code::kInvalidArgument, "did not hold"));
  EXPECT_TRUE(Must(receiver_->Receive(sender->Send(second).value_or(""))) == second);
}

TEST_F(SharedMemoryTest, OnlyMemoryThatHasLainUnusedIsGivenBack) {
  room_ = 3 * 4096;
  const auto sender = Connect(*receiver_);
  ASSERT_TRUE(IsOk(receiver_->OnGreeting(sender->Greeting())));
  const auto pass = [&](char letter) {
    return Must(
        receiver_->Receive(sender->Send(absl::Cord(std::string(4096, letter))).value_or("")));
  };
  std::array<absl::Cord, 3> held = {pass('a'), pass('b'), pass('c')};
  const char* const second_page = held[1].Flatten().data();
  held[0] = held[1] = absl::Cord();
  ASSERT_TRUE(IsOk(sender->OnNote(receiver_->TakeNote())));
  EXPECT_EQ(sender->Trim(), 0);

  pass('d');
  ASSERT_TRUE(IsOk(sender->OnNote(receiver_->TakeNote())));
  EXPECT_EQ(*second_page, 'b');
  EXPECT_EQ(sender->Trim(), 4096);
  EXPECT_EQ(*second_page, 0);
  EXPECT_EQ(sender->Trim(), 4096);
  EXPECT_EQ(sender->Trim(), 0);
  EXPECT_TRUE(held[2] == std::string(4096, 'c'));

  // What was given back must be reserved again.
  EXPECT_EQ(sender->Send(absl::Cord(std::string(4096, 'e'))), std::nullopt);
  room_ = 4096;
  EXPECT_TRUE(pass('e') == std::string(4096, 'e'));
}

TEST_F(SharedMemoryTest, AReaderTakesOnlyTheMemoryThatItsStreamNames) {
  const auto stranger = Connect(*receiver_);
  const auto sender = Connect(*receiver_);
  ASSERT_TRUE(IsOk(receiver_->OnGreeting(sender->Greeting())));
  const absl::Cord payload(std::string(4000, 'a'));
  EXPECT_TRUE(Must(receiver_->Receive(sender->Send(payload).value_or(""))) == payload);

  const auto other = Must(transport_->NewReceiver());
  const auto its_sender = Connect(*other);
  EXPECT_FALSE(other->OnGreeting(sender->Greeting()).ok());
}

}  // namespace
}  // namespace feedline
