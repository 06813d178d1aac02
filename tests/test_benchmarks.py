"""The benchmarks' machinery. Nothing here depends on how long anything takes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SAMPLE = """
from benchmarks.growth import Work, grow
from benchmarks.record import attempt, record, run
from benchmarks.sizes import SEED

def main():
    record("f", "ahead", 1, {"slow": 3})
    record("f", f"alone {SEED}", 1, {})
    with attempt("broken"):
        raise ValueError("a wrong answer")
    record("f", "behind", 2, {"slow": 8, "quick": 1})
    record("f", "far behind", 10, {"quick": 1})
    grow("linear", lambda n: Work(lambda: bytes(n << 20), len), 2, time_needs=10**9)
    grow("square", lambda n: Work(lambda: bytes(n * n << 18), len), 2, time_needs=10**9)
    grow("wrong", lambda n: Work(lambda: n, lambda result: False), 2)

run(main)
"""


@pytest.fixture
def from_root(monkeypatch, on_cpu):
    monkeypatch.syspath_prepend(ROOT)


def test_the_runner_writes_json_and_prints_the_worst_first(tmp_path, on_cpu):
    (tmp_path / "benchmarks").mkdir()  # joins the namespace package
    (tmp_path / "benchmarks" / "sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "benchmarks", "missing", "sample", "--seed", "7"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    results = json.loads((tmp_path / "build" / "benchmarks.json").read_text())

    ratios = [(row["case"], row["ratio"]) for row in results["rows"]]
    assert ratios == [("far behind", 0.1), ("behind", 0.5), ("ahead", 3), ("alone 7", None)]
    assert [row["case"] for row in results["growth"]] == ["square", "linear"]
    assert [row["case"] for row in results["failures"]] == ["missing", "broken", "wrong", "sample"]
    assert done.returncode == 1
    behind, growing, failed = (part.splitlines()[1:] for part in done.stdout.split("\n\n== ")[-3:])
    assert [line.split() for line in behind] == [
        ["0.100x", "quick", "f:", "far", "behind"],
        ["0.500x", "quick", "f:", "behind"],
    ]
    assert [line.rpartition(": ")[2] for line in growing] == ["square"]
    assert "broken: ValueError: a wrong answer" in failed


def test_the_answer_check_refuses_nan_another_shape_and_an_error(from_root, torch):
    from benchmarks.tensors import check

    wanted = torch.ones(4)
    check(wanted * 1.001, wanted)
    for wrong in wanted * torch.nan, wanted[:1], wanted * 1.1:
        with pytest.raises(AssertionError):
            check(wrong, wanted)


def test_a_way_cannot_pass_on_what_another_left_in_the_output(from_root, torch):
    from benchmarks.unseen.comparison import fills

    out = torch.zeros(4)
    verify = fills(out, torch.ones(4))
    verify(lambda: out.fill_(1))
    with pytest.raises(AssertionError):
        verify(lambda: None)
