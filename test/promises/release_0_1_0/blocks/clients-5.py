dispatcher = feedline.DispatchServer()
address = dispatcher.target.split("://")[1]
worker = feedline.WorkerServer(tf.data.experimental.service.WorkerConfig(address))
