// On gRPC's callback API alone. Like the example, it serializes an event once for all subscribers,
// and lets gRPC send a backlog in one piece.

#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "pubsub/pubsub.grpc.pb.h"
#include "roles.h"

namespace pubsub_bench {
namespace {

using RawSubscribe = example::PubSub::WithRawCallbackMethod_Subscribe<
    example::PubSub::WithCallbackMethod_Publish<example::PubSub::Service>>;

class CallbackService final : public RawSubscribe {
  class Subscriber final : public grpc::ServerWriteReactor<grpc::ByteBuffer> {
   public:
    Subscriber(CallbackService& service, std::string topic)
        : service_(service), topic_(std::move(topic)) {}

    void Send(const grpc::ByteBuffer& event) {
      std::unique_lock lock(mutex_);
      if (ending_) return;
      backlog_.push_back(event);
      bytes_ += event.Length();
      ending_ = bytes_ >= kMaxBacklogBytes;
      if (!busy_) Advance(std::move(lock));
    }

    void OnSendInitialMetadataDone(bool ok) override { OnWriteDone(ok); }

    void OnWriteDone(bool ok) override {
      std::unique_lock lock(mutex_);
      if (!ok) GiveUp();
      Advance(std::move(lock));
    }

    void OnCancel() override {
      std::unique_lock lock(mutex_);
      GiveUp();
      if (!busy_) Advance(std::move(lock));
    }

    void OnDone() override {
      {
        std::scoped_lock lock(service_.mutex_);
        service_.topics_[topic_].erase(this);
        if (service_.topics_[topic_].empty()) service_.topics_.erase(topic_);
      }
      delete this;
    }

   private:
    void GiveUp() {
      ending_ = true;
      backlog_.clear();
    }

    // Starts the next write, or finishes. A reaction may run inside either, so it unlocks first.
    void Advance(std::unique_lock<std::mutex> lock) {
      busy_ = ending_ || !backlog_.empty();
      if (!busy_) return;
      if (backlog_.empty()) {
        lock.unlock();
        Finish(FellBehind());
        return;
      }
      writing_.Swap(&backlog_.front());
      backlog_.pop_front();
      bytes_ -= writing_.Length();
      grpc::WriteOptions options;
      if (!backlog_.empty()) options.set_buffer_hint();
      lock.unlock();
      StartWrite(&writing_, options);
    }

    CallbackService& service_;
    const std::string topic_;
    std::mutex mutex_;
    std::deque<grpc::ByteBuffer> backlog_;
    grpc::ByteBuffer writing_;
    size_t bytes_ = 0;
    // The initial metadata, a write or the status is on its way.
    bool busy_ = true;
    bool ending_ = false;
  };

  class Refusal final : public grpc::ServerWriteReactor<grpc::ByteBuffer> {
   public:
    explicit Refusal(const grpc::Status& status) { Finish(status); }
    void OnDone() override { delete this; }
  };

 public:
  using RawSubscribe::Publish;
  using RawSubscribe::Subscribe;

  grpc::ServerUnaryReactor* Publish(grpc::CallbackServerContext* context,
                                    const example::Event* event,
                                    example::Receipt* receipt) override {
    const grpc::Slice slice(event->SerializeAsString());
    const grpc::ByteBuffer bytes(&slice, 1);
    if (std::scoped_lock lock(mutex_); topics_.contains(event->topic())) {
      for (Subscriber* subscriber : topics_[event->topic()]) {
        subscriber->Send(bytes);
        receipt->set_subscribers(receipt->subscribers() + 1);
      }
    }
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Subscribe(grpc::CallbackServerContext* /*context*/,
                                                        const grpc::ByteBuffer* request) override {
    grpc::ByteBuffer bytes = *request;
    example::Topic topic;
    const auto parsed = grpc::SerializationTraits<example::Topic>::Deserialize(&bytes, &topic);
    if (!parsed.ok()) return new Refusal(parsed);
    auto* subscriber = new Subscriber(*this, topic.name());
    {
      std::scoped_lock lock(mutex_);
      topics_[topic.name()].insert(subscriber);
    }
    subscriber->StartSendInitialMetadata();
    return subscriber;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::set<Subscriber*>> topics_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewCallbackService() { return std::make_unique<CallbackService>(); }

}  // namespace pubsub_bench
