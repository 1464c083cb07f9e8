"""Real servers and a real trainer under random faults. Run it with `./run chaos`."""
