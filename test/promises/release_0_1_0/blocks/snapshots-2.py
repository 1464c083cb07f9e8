# Waits, with a progress bar.
feedline.save(dataset, "/data/snapshots/train", "grpc://localhost:5050")
saved = tf.data.Dataset.load("/data/snapshots/train")
