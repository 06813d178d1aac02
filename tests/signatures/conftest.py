from pathlib import Path

import numpy as np
import pytest

import icffi

KERNELS = Path(__file__).parent / "kernels"


@pytest.fixture
def lib(target):
    return icffi.load(KERNELS)


class Kind:
    """Makes one library's arrays from NumPy's, and reads them back."""

    def __init__(self, put, get):
        self._put, self.get = put, get
        self.type = type(self.put([0]))

    def put(self, values, dtype="float32"):
        return self._put(np.array(values, dtype))

    def read(self, array):
        assert type(array) is self.type
        return self.get(array).tolist()


@pytest.fixture(
    params=["NumPy", "DeviceArray", "torch", "host torch", pytest.param("CuPy", marks=pytest.mark.gpu)]
)
def kind(request, target):
    if request.param == "NumPy":
        return Kind(np.array, np.asarray)
    if request.param == "DeviceArray":
        return Kind(icffi.to_device, icffi.DeviceArray.numpy)
    if request.param == "CuPy":
        cupy = request.getfixturevalue("cupy")
        return (
            Kind(cupy.asarray, cupy.asnumpy)
            if target == "cuda"
            else pytest.skip("CuPy needs the cuda target")
        )
    torch, device = request.getfixturevalue("torch"), target if request.param == "torch" else "cpu"
    return Kind(lambda array: torch.tensor(array, device=device), lambda tensor: tensor.cpu())
