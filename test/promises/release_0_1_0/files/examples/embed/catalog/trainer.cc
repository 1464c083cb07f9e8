// Prints the texts on one shelf of every catalog that has joined a dispatcher.

#include <iostream>
#include <string>

#include "feedline/client.h"

namespace {

absl::Status PrintShelf(const std::string& dispatcher_address, const std::string& shelf) {
  const auto client = feedline::NewClient({.dispatcher_address = dispatcher_address});
  if (!client.ok()) return client.status();
  const auto id = (*client)->Register(feedline::CustomDataset{shelf}.ToGraph(), {}, shelf, {});
  if (!id.ok()) return id.status();
  const auto reader = (*client)->Read({.dataset_id = *id});
  if (!reader.ok()) return reader.status();

  for (feedline::Tensors element;;) {
    const auto step = (*reader)->Next(element, absl::InfiniteDuration());
    if (!step.ok() || *step == feedline::Reader::Step::kEnd) return step.status();
    const auto texts = feedline::SplitValues(element[1]);
    if (!texts.ok()) return texts.status();
    std::cout << texts->front() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: catalog_trainer DISPATCHER_ADDRESS SHELF\n";
    return 2;
  }
  const absl::Status status = PrintShelf(argv[1], argv[2]);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
