"""setuptools' build backend, which also asks for NVIDIA's compiler wheels on a machine that has no nvcc."""

from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

from icffi.errors import BuildError
from icffi.toolchain.toolkit import find_nvcc

# One version for the whole set: nvcc alone pulls in a newer nvvm, whose PTX it cannot assemble.
NVCC_WHEELS = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*"


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    requirements: list[str] = build_meta.get_requires_for_build_wheel(config_settings)
    try:
        find_nvcc()
    except BuildError:
        requirements.append(NVCC_WHEELS)
    return requirements
