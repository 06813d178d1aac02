"""What a library that nvcc built says of itself."""

import json

import pytest
from abi import described
from abi.support import everything

from icffi.abi.description import Description
from icffi.abi.shared_object import open_library
from icffi.errors import AbiError, LoadError


@pytest.fixture(scope="module")
def description():
    return open_library(everything("cuda")).description


def types_of(description, name):
    return {each.name: each.type for each in description.signature(name).parameters}


SIGNATURES = """
saxpy(In<float> x, Out<float> y, float a);
scalars(bool flag, __half h, int64_t big, __nv_bfloat16 b, icffi::tf32 t, __nv_fp8_e4m3 tiny,
    cuda::std::complex<float> c, cuda::std::complex<double> z, Out<double> seen);
vectors(char3 c, float3 f, __half2 h, int4 i, double2 d, float1 one, Out<double> seen);
buffers(In<void> raw, Overwrite<float4> quads, In<Point> points, Optional<Out<__nv_bfloat16>> extra,
    In<float[3]> triples);
holders(Optional<float> bias, List<In<float>> parts, HostIn<int32_t> sizes, InTensor<float, 2> dense,
    InTensor<float, 3, Rows> rows, OutTensor<float, 1, Strided> strided, CUtensorMap map, Out<double> seen);
results(Mode mode, Wide wide, Result<int32_t> code, Result<Point> point);
café(Größe größe, Result<int32_t> total);
lambda(int32_t in__, int32_t block_, int32_t self, int32_t p, int32_t restrict, int32_t in_);
declared(int32_t count, float scale);
written(InTensor<float, 2, Rows> commas, uint32_t arg1, int32_t marked, In<float> arg3)
"""


def test_signatures(description):
    for signature in " ".join(SIGNATURES.split()).split("; "):
        assert str(description.signature(signature.partition("(")[0])) == signature


def test_declarations_add_no_kernel(description):
    assert "never_defined" not in description.kernel_names
    assert description.kernel_names.count("saxpy") == 1


def test_overloads_and_absent_kernels(description):
    assert description.overloads == {"axpy": ("saxpy", "daxpy")}
    assert "ICFFI_ONLY(sm_90)" in description.absent["hopper"]
    assert (description.target, description.signature("saxpy").architectures) == ("cuda", (80,))


def test_the_layouts_of_the_additions(description):
    types = types_of(description, "holders") | types_of(description, "results")
    sizes = {name: types[name].size for name in ("bias", "parts", "sizes", "dense", "rows", "map", "code")}
    assert sizes == {"bias": 8, "parts": 16, "sizes": 16, "dense": 24, "rows": 56, "map": 128, "code": 8}


def test_structs(description):
    types = types_of(description, "structs")
    config = types["config"]
    assert [(field.name, field.offset, str(field.type), field.default) for field in config.fields] == [
        ("tag", 0, "int8_t", "61"),
        ("corners", 4, "Point[2]", "--------0000c03f" * 2),
        ("weights", 24, "In<float>", ""),
        ("mode", 40, "Mode", "07"),
        ("grid", 44, "int32_t[2][3]", ""),
    ]
    assert [(types[name].size, types[name].align) for name in ("packed", "aligned")] == [(5, 1), (32, 32)]
    assert types_of(description, "names")["point"].fields[0].name == "z"  # not the other file's Point


def test_padding_is_no_part_of_a_default():
    padded = described.holder("optional", described.INT)
    members = [{"name": "a", "offset": 0, "type": padded}]
    struct = {"kind": "struct", "name": "S", "size": 8, "align": 4, "members": members, "defaults": "01" * 8}
    (parameter,) = described.signature(s=(struct, "01" * 8)).parameters
    assert parameter.type.fields[0].default == "01" * 5 + "--" * 3
    assert parameter.default == bytes([1] * 5 + [0] * 3)


def test_a_signature_says_what_is_passed_and_returned():
    optional = described.holder("optional", described.INT)
    signature = described.signature(
        early=optional,
        out=described.new_array("2"),
        n=described.INT,
        count=described.holder("result", described.INT),
        bias=optional,
        label=(described.STR, ""),
        empty=(optional, "00" * 8),
        found=described.new_array(None),
    )
    assert [each.name for each in signature.passed] == ["early", "n", "bias", "label", "empty"]
    assert [each.default for each in signature.passed] == [None, None, None, b"", None]
    assert signature.omissible == {"bias", "label", "empty"}
    assert [str(each.type) for each in signature.returned] == [
        'NewArray<float, "2">',
        "Result<int32_t>",
        "NewArray<float>",
    ]


def test_enums(description):
    types = types_of(description, "results")
    assert types["mode"].values == (("fast", 0), ("exact", 7), ("None", 200))
    assert types["wide"].values == (("small", 1), ("huge", 2**64 - 1))


INT = {"kind": "scalar", "name": "int32_t", "size": 4, "align": 4}


def entry(*types):
    fixed = {"kind": "kernel", "name": "k", "text": "", "architectures": "", "only": ""}
    return {**fixed, "types": [{"kind": "launch_params", "size": 40, "align": 8}, *types]}


def document(*entries, **changes):
    return json.dumps({"format": 1, "abi": 1, "target": "cuda", "entries": entries, **changes}).encode()


def nested(depth):
    return (
        INT
        if depth == 1
        else {"kind": "array", "size": 4, "align": 4, "count": 1, "element": nested(depth - 1)}
    )


def test_the_limits_themselves_are_allowed():
    signature = Description(document(entry(nested(32), *[INT] * 255)), "k.so").signature("k")
    assert len(signature.parameters) == 256


REFUSED = {
    "format 3, .* upgrade icffi": document(format=3, entries=None),
    "type int4096_t, .* upgrade icffi": document(entry({**INT, "name": "int4096_t"})),
    "257 parameters, past the limit of 256": document(entry(*[INT] * 257)),
    "deeper than the limit of 32": document(entry(nested(33))),
    "past the limit of 1048576": document(entry({**nested(2), "size": 1 << 21})),
    "damaged description": document(entry(INT))[:-9],
    "lists gone, which is no kernel": document({**entry(), "kind": "overloads", "text": "gone"}),
    "both a kernel and an overload set": document(entry(), {**entry(), "kind": "overloads", "text": "k"}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_unusable_description_names_the_cause(cause):
    with pytest.raises(LoadError, match=f"k.so.*{cause}"):
        Description(REFUSED[cause], "k.so").signature("k")


def test_another_abi_version_is_refused():
    with pytest.raises(AbiError, match="ABI version 2"):
        Description(document(abi=2), "k.so")


def test_a_declaration_that_differs_from_its_definition_is_refused():
    with pytest.raises(AbiError, match="declared with different types"):
        Description(document(entry(INT), entry(INT, INT)), "k.so").signature("k")
