import feedline

dataset = dataset.apply(feedline.distribute("distributed_epoch", "grpc://localhost:5050"))
