auto client = feedline::NewClient({.dispatcher_address = "localhost:5050"}).value();
auto reader = client->Read({.dataset_id = "digits-train"}).value();
feedline::Tensors element;
while (reader->Next(element, absl::InfiniteDuration()).value() == feedline::Reader::Step::kElement) {
  Use(element[0].shape, element[0].data);
}
