service = feedline.wait_for_dispatcher("shared/address")
feedline.register_task(service, "worker", index)
cluster = feedline.cluster_spec(service, {"worker": 2})  # has .jobs and .generation
os.environ["TF_CONFIG"] = cluster.tf_config("worker", index)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
