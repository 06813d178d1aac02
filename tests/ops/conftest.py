import pytest
from ops.support import Device


@pytest.fixture
def device(target):
    device = Device()
    yield device
    device.check_padding()
