class MyEngine : public feedline::Engine {
  absl::StatusOr<std::unique_ptr<feedline::Pipeline>> Build(feedline::PipelineSpec spec) override {
    auto dataset = feedline::CustomDataset::FromGraph(spec.graph);
    if (!dataset.has_value()) return tensorflow_->Build(std::move(spec));
    return std::make_unique<MyPipeline>(dataset->description);
  }
  std::shared_ptr<feedline::Engine> tensorflow_ = feedline::NewDefaultEngine();
};

auto worker = feedline::NewWorkerServer(config, {.engine = std::make_shared<MyEngine>()});
auto id = client->Register(feedline::CustomDataset{"any bytes"}.ToGraph(), {}, "my-dataset", {});
