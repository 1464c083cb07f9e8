"""Real servers and a real trainer under random faults. Run it with `./run chaos`."""

# A prime, so that an epoch has one short batch.
BATCH = 31
DATASET_ID = "chaos"
