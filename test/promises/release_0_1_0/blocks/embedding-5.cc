feedline::EventLoop loop(&my_uv_loop);  // on the thread that calls uv_run
auto dispatcher = feedline::NewDispatcherServer({}, {.loop = &loop}).value();
absl::Status status = dispatcher->Start();
uv_run(&my_uv_loop, UV_RUN_DEFAULT);    // until uv_stop

dispatcher->Stop();
loop.Stop();
uv_run(&my_uv_loop, UV_RUN_DEFAULT);    // closes its two handles
