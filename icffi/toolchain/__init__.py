"""Compilers, the build cache and the setuptools hook. Needs only the standard library and filelock."""
