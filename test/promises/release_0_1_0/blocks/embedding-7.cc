constexpr feedline::Method<WaitRequest, WaitResponse> kWait{"/example.Barrier/Wait"};

feedline::Service service;
service.Handle(kWait, [&](WaitRequest request, feedline::Call<WaitResponse> call) {
  loop.Post([&, call = std::move(call)]() mutable { waiting.push_back(std::move(call)); });
});
builder.RegisterService(service.grpc_service());
