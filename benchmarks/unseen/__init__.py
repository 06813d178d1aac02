"""Each op, and each way to call a kernel, at sizes drawn from a seed. Nothing is tuned on these."""
