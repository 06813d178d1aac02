"""Backends, devices, arrays, streams, staging and pipelines."""
