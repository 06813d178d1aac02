import pytest
from toolchain.support import Gcc

from icffi.toolchain import builder


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty build cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ICFFI_CACHE", str(folder))
    return folder


@pytest.fixture
def gcc(cache, monkeypatch):
    """Builds in this test use plain g++, which counts its compiles."""
    compiler = Gcc()
    monkeypatch.setattr(builder, "compiler_for", lambda target: compiler)
    return compiler
