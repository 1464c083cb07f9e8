security = feedline.Security(tls_ca="cert.pem", tls_server_name="feedline", token_file="token")
dataset = dataset.apply(feedline.distribute("distributed_epoch", "HOST:5050", security=security))
