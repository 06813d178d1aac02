"""The kernels of ordinary.cu, each beside its result in NumPy."""

import re
from pathlib import Path

import numpy as np

KERNELS = Path(__file__).parent / "kernels"
X = np.random.default_rng(0).integers(1000, size=4096, dtype=np.int32)


def place_of(name):
    """`faults.cu:N`, for the line marked with this name."""
    text = (KERNELS / "faults.cu").read_text()
    line = text.count("\n", 0, re.search(rf"// line: {name}$", text, re.MULTILINE).start()) + 1
    return f"faults.cu:{line}:"


def coordinates():
    expected = np.indices((2, 3, 4, 3, 5, 7)).reshape(6, 24, 105).transpose(1, 2, 0).copy()
    expected[:, ::7] = 0
    return expected


def warp_operations():
    def bits(flags):
        return sum(int(flag) << lane for lane, flag in enumerate(flags))

    rows = []
    for thread in range(64):
        warp, lane = divmod(thread, 32)
        v = X[32 * warp : 32 * warp + 32]
        rows += [
            v[5],
            v[lane // 8 * 8 + (lane + 1) % 8],
            v[lane - 3 if lane % 16 >= 3 else lane],
            v[lane + 5 if lane < 27 else lane],
            v[lane ^ 9 if lane & 8 else lane],  # a later segment is out of reach, an earlier one is not
            bits(v & 1),
            warp == 1,
            warp == 0,
            bits(v % 3 == v[lane] % 3),
            v.sum(),
            v[1::2].max() if lane % 2 else v[4],
            v[7],
            v[max(lane - 1, 0)],
            v[min(lane + 1, lane | 3)],
            v[lane ^ 16],
            22 + 100 * (lane + 33),
            1,
            0xFFFFF if lane < 20 else 0,
        ]
    return rows


def atomics():
    extremes = [X.sum(), -X.sum(), -X.max(), X.max(), np.bitwise_or.reduce(X), np.bitwise_xor.reduce(X)]
    return [*extremes, X.size % 100, -X.size % 100, 0, (X % 2).sum(), np.float32(X.size).view(np.int32)]


EXPECTED = {
    "launch_syntax": [7 + 10 + 1 + 100 + 100 + 2 + 8 + 1000] * 32,
    "coordinates": coordinates(),
    "transpose": X.reshape(64, 64).T + 1,
    "scan_in_large_shared": X.reshape(-1, 128).cumsum(axis=1),
    "barrier_votes": [np.count_nonzero(X[:96] & 6), 1, 0, 1, 0] * 96,
    "warp_operations": warp_operations(),
    "volatile_memory": [X[:64].sum()],
    "atomics": atomics(),
    "blocks_meet": [6, 6 * 6 * 32],
    "variables_and_copies": [
        *(2 * X[:128].reshape(32, 4) @ [1, 10, 100, 1000] + 5),
        *[0x01010101] * 4,
        1,
        2,
        3,
        X[15],
    ],
}


def expected(name):
    return np.array(EXPECTED[name], np.int64).ravel().astype(np.int32)


def run(lib, name, **launch):
    out = np.zeros_like(expected(name))
    getattr(lib, name)(X, out, **launch)
    return out
