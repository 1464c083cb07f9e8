#pragma once

#include "feedline/wire/dispatcher.pb.h"
#include "services/dispatcher/effects/control.h"

namespace feedline {

// Answers the requests that carry a graph. One can hold a gigabyte of constants, so the control
// loop never parses or copies it. Used only on that loop.
class DatasetServer {
 public:
  explicit DatasetServer(Control& control) : control_(control) {}

  void Register(wire::GetOrRegisterDatasetRequest request, Call<wire::DatasetId> call);
  void SendGraph(const wire::DatasetId& request, Call<wire::GetDatasetDefResponse> call);

 private:
  void Store(DatasetRegistry::Offer offer, Call<wire::DatasetId> call);

  Control& control_;
  size_t being_prepared_ = 0;
};

}  // namespace feedline
