#include "feedline/stream.h"

#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/client_callback.h>
#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <deque>
#include <optional>
#include <string>

#include "reactor/loop/mutex.h"
#include "reactor/rpc/codec.h"
#include "reactor/rpc/stream_ends.h"

namespace feedline {

class Stream::Core {
 public:
  virtual ~Core() = default;
  virtual void Read(Reader reader) = 0;
  virtual void Write(absl::Cord message, Callback on_sent) = 0;
  virtual void End(const absl::Status& status) = 0;
  virtual bool ended() = 0;

  std::atomic<bool> allows_half_close = false;
};

// What both ends do alike. It lives until gRPC and the handle have let go of it. Operations start
// under the lock, so that none can follow the last; gRPC never runs their reactions inline.
template <typename Reactor>
class Stream::Duplex : public Core, public Reactor {
 public:
  void Read(Reader reader) final {
    MutexLock lock(mutex_);
    if (!end_.ok()) {
      const absl::Status end = end_;
      lock.unlock();
      std::move(reader)(end);
      return;
    }
    reader_ = std::move(reader);
    if (!closed_) this->StartRead(&incoming_);
  }

  void Write(absl::Cord message, Callback on_sent) final {
    Outgoing outgoing{ToByteBuffer(std::move(message)), std::move(on_sent)};
    MutexLock lock(mutex_);
    if (closed_) return;
    outgoing_.push_back(std::move(outgoing));
    if (outgoing_.size() == 1) this->StartWrite(&outgoing_.front().bytes);
  }

  bool ended() final {
    MutexLock lock(mutex_);
    return closed_;
  }

 protected:
  // The stream is broken, or the peer has ended it.
  virtual void OnReadFailed() = 0;
  // No more operations will start, and no write is under way. It runs once.
  virtual void OnQuiet() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) = 0;

  // Starts no more operations.
  void Close() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!std::exchange(closed_, true) && outgoing_.empty()) OnQuiet();
  }

  // Gives `end` to the waiting reader and to later ones.
  void TellReaders(const absl::Status& end) {
    MutexLock lock(mutex_);
    end_.Update(end);
    Reader reader = std::exchange(reader_, nullptr);
    lock.unlock();
    if (reader != nullptr) std::move(reader)(end);
  }

  bool writing() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !outgoing_.empty(); }
  bool closed() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return closed_; }
  Mutex& mutex() ABSL_LOCK_RETURNED(mutex_) { return mutex_; }

 private:
  struct Outgoing {
    grpc::ByteBuffer bytes;
    Callback on_sent;
  };

  void OnReadDone(bool ok) final {
    if (!ok) {
      OnReadFailed();
      return;
    }
    MutexLock lock(mutex_);
    Reader reader = std::exchange(reader_, nullptr);
    grpc::ByteBuffer bytes;
    bytes.Swap(&incoming_);
    lock.unlock();
    if (reader != nullptr) std::move(reader)(ToCord(bytes));
  }

  void OnWriteDone(bool ok) final {
    std::deque<Outgoing> dropped;
    MutexLock lock(mutex_);
    Outgoing sent = std::move(outgoing_.front());
    outgoing_.pop_front();
    if (!ok || closed_) dropped.swap(outgoing_);
    if (closed_) OnQuiet();
    if (!outgoing_.empty()) this->StartWrite(&outgoing_.front().bytes);
    lock.unlock();
    if (ok && sent.on_sent != nullptr) std::move(sent.on_sent)();
  }

  Mutex mutex_;
  grpc::ByteBuffer incoming_ ABSL_GUARDED_BY(mutex_);
  Reader reader_ ABSL_GUARDED_BY(mutex_);
  // The first is being written.
  std::deque<Outgoing> outgoing_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status end_ ABSL_GUARDED_BY(mutex_);
};

class Stream::ServerEnd final : public Duplex<StreamEnds::ServerReactor> {
 public:
  explicit ServerEnd(grpc::CallbackServerContext& context) : context_(context) {}

  void End(const absl::Status& status) override {
    MutexLock lock(mutex());
    if (closed()) return;
    status_ = ToGrpcStatus(status);
    if (writing() && !status.ok()) context_.TryCancel();
    Close();
  }

  void CancelOn(const std::stop_token& closing) {
    on_closing_.emplace(closing, [end = std::weak_ptr(self)] {
      if (const auto alive = end.lock()) alive->OnCancel();
    });
  }

  // gRPC's share.
  std::shared_ptr<ServerEnd> self;

 private:
  void OnReadFailed() override {
    if (allows_half_close) End(absl::OkStatus());
    OnCancel();
  }
  void OnQuiet() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex()) { Finish(status_); }

  void OnCancel() override {
    const absl::Status gone = absl::CancelledError("The stream was cancelled.");
    End(gone);
    TellReaders(gone);
  }

  void OnDone() override {
    const auto last = std::move(self);
    TellReaders(absl::CancelledError("The stream has ended."));
  }

  // Valid until Finish.
  grpc::CallbackServerContext& context_;
  grpc::Status status_ ABSL_GUARDED_BY(mutex());
  std::optional<std::stop_callback<Callback>> on_closing_;
};

class Stream::ClientEnd final
    : public Duplex<grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  void Start(const Channel& channel, const char* path) {
    path_ = path;
    grpc::GenericStubCallback(channel->Prepare(context_))
        .PrepareBidiStreamingCall(&context_, path_, {}, this);
    // Lets operations start from outside a reaction.
    AddHold();
    StartCall();
  }

  void End(const absl::Status& /*status*/) override {
    context_.TryCancel();
    OnReadFailed();
  }

  // gRPC's share.
  std::shared_ptr<ClientEnd> self;

 private:
  void OnReadFailed() override {
    MutexLock lock(mutex());
    Close();
  }
  // Outside a reaction, gRPC runs the OnDone that this may cause on one of its own threads.
  void OnQuiet() override { RemoveHold(); }

  void OnDone(const grpc::Status& status) override {
    const auto last = std::move(self);
    TellReaders(status.ok() ? absl::OutOfRangeError("The stream has ended.")
                            : FromGrpcStatus(status));
  }

  std::string path_;
  grpc::ClientContext context_;
};

Stream StreamEnds::Open(const Channel& channel, const char* path) {
  const auto end = std::make_shared<Stream::ClientEnd>();
  end->self = end;
  end->Start(channel, path);
  return Stream(end);
}

std::pair<Stream, StreamEnds::ServerReactor*> StreamEnds::Accept(
    grpc::CallbackServerContext& context, const std::stop_token& closing) {
  const auto end = std::make_shared<Stream::ServerEnd>(context);
  end->self = end;
  end->CancelOn(closing);
  return {Stream(end), end.get()};
}

Stream::~Stream() {
  if (core_ != nullptr) core_->End(absl::CancelledError("The stream was dropped. Try again."));
}

void Stream::Read(Reader reader) { core_->Read(std::move(reader)); }

void Stream::Write(absl::Cord message, Callback on_sent) {
  core_->Write(std::move(message), std::move(on_sent));
}

void Stream::End(const absl::Status& status) { core_->End(status); }

void Stream::AllowHalfClose() { core_->allows_half_close = true; }

bool Stream::ended() const { return core_->ended(); }

}  // namespace feedline
