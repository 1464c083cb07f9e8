with feedline.read("grpc://localhost:5050", "digits-train") as batches:
    for pixels, labels in batches:
        weights = step(weights, pixels, labels)
