"""Generics, overload sets and default arguments."""

import inspect

import numpy as np
import pytest

import icffi
from icffi.launch import wording

SETS = """
#include <icffi.h>
using namespace icffi;
struct Plan {}; struct Other {}; enum class Mode { fast }; enum class Side { left };
struct Point { int x; }; struct Span { int size; }; ICFFI_STRUCT(Point, x) ICFFI_STRUCT(Span, size)
#define K(name, ...) \\
  ICFFI_KERNEL(name)(LaunchParams, Result<int> line, __VA_ARGS__) { line = __LINE__ - 8; return cudaSuccess; }

K(k0, InArray<float, "n 3"> x)
K(k1, InArray<float, "n 4"> x)
K(k2, InArray<float, "m n"> x)
K(k3, InArray<float, "m n", Rows> x)
K(k4, InArray<float, "m n", Strided> x)
K(k5, InTensor<float, 3> x)
K(k6, List<In<float>> x)
K(k7, List<In<double>> x)
K(k8, Str x)
K(k9, Handle<Plan> x)
K(k10, Handle<Other> x)
K(k11, In<double> x, In<float> y)
K(k12, In<double> x, In<int> y)
K(k13, int8_t x, int8_t y)
K(k14, float x, float y)
K(k15, In<Point> x)
K(k16, In<Span> x)
K(k17, Point x)
K(k18, Span x)
K(k19, Mode x, bool y)
K(k20, Side x, bool y)
ICFFI_OVERLOADS(pick, k0, k1, k2, k3, k4, k5, k6, k7, k8, k9, k10, k11, k12, k13, k14, k15, k16, k17, k18,
                k19, k20)
ICFFI_KERNEL(make)(LaunchParams, Result<Handle<Plan>> plan, Result<Handle<Other>> other) {
  plan = make_handle<Plan>();
  other = make_handle<Other>();
  return cudaSuccess;
}
"""[1:]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32"])
@pytest.mark.parametrize("index", ["int32", "int64", "uint8"])
def test_a_generic_runs_the_member_of_each_combination(lib, kind, dtype, index):
    table, rows = kind.put([[1, 2], [3, 4]], dtype), kind.put([1, 1, 0], index)
    for result in (lib.gather(table, rows), lib.gather(rows=rows, table=table, block=32)):
        assert (result.dtype, kind.read(result)) == (table.dtype, [[3, 4], [3, 4], [1, 2]])


def test_a_member_is_chosen_with_no_refusal_on_the_way(target, torch, monkeypatch):
    lib = icffi.load_source(SETS)
    floats, doubles, integers = (icffi.zeros(4, dtype) for dtype in ("float32", "float64", "int32"))
    plan, other = lib.make()
    calls = {
        0: [icffi.zeros((2, 3))], 1: [icffi.zeros((2, 4))], 2: [icffi.zeros((2, 5))],
        5: [icffi.zeros((1, 1, 3))],
        6: [[floats]], 7: [(doubles, doubles)], 8: ["text"], 9: [plan], 10: [other], 11: [doubles, floats],
        12: [doubles, integers], 13: [1, -128], 14: [128, 1],
        15: [icffi.zeros(2, lib.types.Point.dtype)], 16: [np.zeros(2, lib.types.Span.dtype)],
        17: [lib.types.Point(1)], 18: [{"size": 1}], 19: ["fast", True], 20: [lib.types.Side.left, True],
    }  # fmt: skip
    if target == "cuda":
        wide = torch.zeros(4, 8, device="cuda")
        calls |= {3: [wide[:, :3]], 4: [wide[:, ::2]]}
    with monkeypatch.context() as patch:
        patch.setattr(wording, "refusal", None)
        for _ in range(2):
            for member, arguments in calls.items():
                assert lib.pick(*arguments) == lib.pick(**dict(zip("xy", arguments, strict=False))) == member


@pytest.mark.parametrize(
    ("dtypes", "first_line"),
    [
        (
            ("int8", "int32"),
            "gather: parameter table takes an array of float32, float64, float16 or int32, got int8",
        ),
        (
            ("float16", "float32"),
            "gather: parameter rows takes an array of int32, int64 or uint8, got float32",
        ),
    ],
)
def test_a_wrong_dtype_gets_the_nearest_members_reason(lib, dtypes, first_line):
    with pytest.raises(icffi.ArgumentTypeError) as refusal:
        lib.gather(np.zeros((2, 2), dtypes[0]), np.zeros(2, dtypes[1]))
    assert str(refusal.value).startswith(first_line)
    assert len(str(refusal.value).splitlines()) == 2


def test_a_wrong_rank_is_reported_for_the_member_of_that_dtype(lib):
    with pytest.raises(icffi.ArgumentValueError, match=r"table takes 2 axes.*\n.*12 members: gather_half_"):
        lib.gather(np.zeros(2, "float16"), np.zeros(2, "int32"))


def test_a_default_is_the_compilers_value(lib):
    usual = lib.types.Received(np.float32(1e-6), 42 << 32, True, 1, 7, lib.types.Window(1, 2), 2.5, -1)
    assert lib.echo_defaults() == lib.echo_defaults.bind()() == lib.echo_defaults.submit().wait() == usual
    given = lib.echo_defaults(0.5, rounding="auto", label="", limit=None, bias=icffi.zeros(3))
    assert (given.eps, given.count, given.rounding, given.label_bytes) == (0.5, 42 << 32, 0, 0)
    assert (given.limit, given.bias_count) == (-1, 3)
    assert lib.widths(np.zeros(3, "uint8"), np.zeros(1, "int8"), np.zeros(1, "float64")) == 3188


def test_only_what_has_a_default_may_be_left_out(lib):
    x = np.ones(2, "float32")
    with pytest.raises(icffi.ArgumentTypeError, match=r"is missing weight\n"):
        lib.rms_norm(x, eps=1.0)
    with pytest.raises(icffi.ArgumentTypeError, match="takes at most 3 arguments, got 4"):
        lib.rms_norm(x, x, 1.0, x)
    with pytest.raises(icffi.ArgumentTypeError, match="eps takes a real number, got None"):
        lib.rms_norm(x, x, eps=None)


def test_help_shows_defaults_and_results(lib):
    parameters = inspect.signature(lib.rms_norm).parameters
    assert list(parameters)[:4] == ["x", "weight", "eps", "out"]
    assert (parameters["eps"].default, parameters["out"].kind) == (1e-6, inspect.Parameter.KEYWORD_ONLY)
    assert 'NewArray<__half, "*batch d"> out, float eps = 1e-06)' in lib.rms_norm.__doc__
    defaults = {name: each.default for name, each in inspect.signature(lib.echo_defaults).parameters.items()}
    assert (defaults["label"], defaults["limit"], defaults["bias"]) == ('a, "é"', 2.5, None)
