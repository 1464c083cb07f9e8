import feedline
import tensorflow as tf

service = "grpc://localhost:5050"
dataset = tf.data.Dataset.range(10).apply(feedline.distribute("distributed_epoch", service))
print(sorted(map(int, dataset)))

feedline.register_dataset(service, tf.data.Dataset.range(10), dataset_id="ten")
arrays = list(feedline.read(service, "ten"))  # NumPy and JAX: needs no TensorFlow
for_data_loader = feedline.torch.Dataset(service, "ten")
