tf.profiler.experimental.client.trace("WORKER:PORT,DISPATCHER:PORT", "logdir", 5000)
print(tf.profiler.experimental.client.monitor("DISPATCHER:PORT", 1000))  # the status
