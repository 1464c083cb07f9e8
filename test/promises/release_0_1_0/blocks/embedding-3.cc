auto dispatcher = feedline::NewDispatcherServer({.port = 0}).value();
absl::Status status = dispatcher->Start();
auto worker = feedline::NewWorkerServer({.dispatcher_address = dispatcher->BoundAddress()}).value();
status.Update(worker->Start());  // returns once registered, so NumWorkers() is now 1
