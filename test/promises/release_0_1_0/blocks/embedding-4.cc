grpc::ServerBuilder builder;
int port = 0;
builder.AddListeningPort("0.0.0.0:0", credentials, &port);
builder.RegisterService(&my_service);

auto worker = feedline::NewWorkerServer({.dispatcher_address = "dispatcher:5050"},
                                        {.grpc = feedline::HostServer{&builder, &port}}).value();
auto server = builder.BuildAndStart();
absl::Status status = worker->Start();
...
worker->Drain();  // or Stop
server->Shutdown(deadline);
