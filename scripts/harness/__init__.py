"""What the benchmark, the fault suite and the end-to-end checks share."""
