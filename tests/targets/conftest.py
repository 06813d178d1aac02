import pytest
from targets import intrinsics
from targets.cases import KERNELS

import icffi


@pytest.fixture(scope="session")
def varied_sources(tmp_path_factory):
    table = tmp_path_factory.mktemp("targets") / "intrinsics.cu"
    table.write_text(intrinsics.SOURCE)
    return [KERNELS / "ordinary.cu", table]


@pytest.fixture(scope="session")
def varied(varied_sources):
    return icffi.load(varied_sources, target="cpu")


@pytest.fixture(scope="session")
def faults():
    return icffi.load(KERNELS / "faults.cu", target="cpu")
