import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/calling.md", "docs/products.md", "docs/attention.md"])
def test_the_python_runs(page, target, run_python, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert blocks(page, "python")
    assert run_python("\n".join(blocks(page, "python"))).stderr == ""


@pytest.mark.parametrize("page", ["README.md", "docs/kernels.md"])
def test_the_first_kernel_is_the_example(page):
    assert blocks(page, "cpp")[0].endswith((ROOT / "examples/saxpy/saxpy.cu").read_text())
