loader = DataLoader(feedline.torch.Dataset(service, "digits-train"), batch_size=None)
for epoch in range(10):
    with model.join():  # under DistributedDataParallel
        for pixels, labels in loader:
            ...
