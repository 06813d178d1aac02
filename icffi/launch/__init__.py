"""Libraries, kernels and the dispatcher."""
