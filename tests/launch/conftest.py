from pathlib import Path

import pytest

import icffi

HERE = Path(__file__).parent


@pytest.fixture
def lib(target):
    return icffi.load(HERE / "calls")


@pytest.fixture
def routes(monkeypatch):
    monkeypatch.setenv("ICFFI_TARGET", "cuda")
    return icffi.load(HERE / "routes")
