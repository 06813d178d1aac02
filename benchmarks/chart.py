"""Draws the README's chart from the benchmarks' JSON: python -m benchmarks.chart [JSON]. Needs matplotlib."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

CHART = Path(__file__).parent.parent / "docs/launch.svg"


def main() -> None:
    results = json.loads(Path(sys.argv[1] if sys.argv[1:] else "build/benchmarks.json").read_text())
    rows = {row["case"]: row for row in results["rows"] if row["feature"] == "launch on a created stream"}
    seconds = {}
    for case in "icffi, DeviceArray", "icffi, torch tensors", "icffi, CuPy arrays":
        seconds |= {case: rows[case]["seconds"], **rows[case]["peers"]}
    seconds |= {case: rows[case]["seconds"] for case in ("C++ loop, plain launches", "torch.add(out=)")}
    names = sorted(seconds, key=seconds.__getitem__, reverse=True)

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "icffi", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(7.5, 2.9), layout="constrained")
    colours = ["#1a7f37" if name.startswith("icffi") else "#8c959f" for name in names]
    axes.bar_label(axes.barh(names, [seconds[name] * 1e6 for name in names], color=colours), fmt=" %.2f µs")
    axes.set(title=f"Host time of one launch, {results['cards'][0]}", xticks=[], xmargin=0.14)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
