from setuptools import setup

from icffi.toolchain.hook import with_kernels

setup(**with_kernels({"mykernels/kernels.so": "kernels"}))
