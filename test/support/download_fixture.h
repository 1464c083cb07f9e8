#pragma once

#include <memory>

#include "support/kinds_server.h"

namespace feedline {

// A generated client's call of a server-streaming method, whose other end the test holds.
class DownloadTest : public testing::Test {
 protected:
  void Serve(StreamLimits limits = {}) {
    server_.service().Handle(
        ServerStreamingMethod<Note, Note>{.path = kDownload.path, .limits = limits},
        calls_.Handler());
    server_.Start();
  }

  StreamingCall<Note> Begin(StreamLimits limits = {}) {
    Serve(limits);
    download_ = server_.stub().Download(&context_, {});
    return calls_.Take();
  }

  std::vector<std::string> Received() { return ReadRest(*download_); }
  absl::Status Ending() { return StatusOf(download_->Finish()); }

  Handover<StreamingCall<Note>> calls_;
  KindsServer server_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<Note>> download_;
};

}  // namespace feedline
