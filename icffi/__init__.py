"""Call precompiled CUDA kernels from Python, with every argument checked."""
