#pragma once

#include "support/kinds_server.h"

namespace feedline {

// A synchronous service of the usual sort, which knows nothing of Feedline.
class GeneratedKinds final : public kinds::Kinds::Service {
 public:
  grpc::Status Ask(grpc::ServerContext* /*context*/, const Note* /*request*/,
                   Note* response) override {
    *response = NoteOf("generated");
    return grpc::Status::OK;
  }

  // Answers with the number of requests.
  grpc::Status Upload(grpc::ServerContext* /*context*/, grpc::ServerReader<Note>* requests,
                      Note* response) override {
    *response = NoteOf(absl::StrCat(ReadRest(*requests).size()));
    return grpc::Status::OK;
  }

  // Writes the request twice, and then fails with details.
  grpc::Status Download(grpc::ServerContext* /*context*/, const Note* request,
                        grpc::ServerWriter<Note>* responses) override {
    for (int i = 0; i < 2; ++i) responses->Write(*request);
    kinds::RichStatus rich;
    rich.add_details()->PackFrom(NoteOf("why"));
    return {grpc::NOT_FOUND, "No third.", rich.SerializeAsString()};
  }

  // Echoes.
  grpc::Status Chat(grpc::ServerContext* /*context*/,
                    grpc::ServerReaderWriter<Note, Note>* stream) override {
    for (Note note; stream->Read(&note);) stream->Write(note);
    return grpc::Status::OK;
  }
};

}  // namespace feedline
