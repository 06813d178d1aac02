"""The lock file: stable, strictly read, and the gate on our own kernels."""

import json

import pytest
from abi.support import FORMAT_1, FORMAT_2, additions, everything

import icffi
from icffi.abi import lock
from icffi.abi.compare import compare
from icffi.abi.record import Callee, record_of
from icffi.abi.signature import Signature
from icffi.errors import AbiError, LoadError
from icffi.paths import KERNELS
from icffi.testing import assert_abi, describe

TEXT = FORMAT_1.read_text("utf-8")


def test_our_own_kernels_keep_their_abi():
    assert_abi(KERNELS, KERNELS / "abi.json", target="cuda")


def test_load_and_assert_abi_gate_a_loaded_library(tmp_path):
    lib = icffi.load(everything("cpu"), expect=FORMAT_1)
    assert_abi(lib, FORMAT_1)
    changed = tmp_path / "abi.json"
    changed.write_text(TEXT.replace('"exact": 7', '"exact": 8'), encoding="utf-8")
    for gate in (lambda: assert_abi(lib, changed), lambda: icffi.load(lib.path, expect=changed)):
        with pytest.raises(AbiError, match="enum Mode, value exact: changed from 8 to 7"):
            gate()


def test_a_lock_of_format_1_still_opens():
    record = lock.read(FORMAT_1)
    assert [str(each.type) for each in record["saxpy"].signature.parameters] == [
        "In<float>",
        "Out<float>",
        "float",
    ]
    assert record["axpy"].overloads == ("saxpy", "daxpy")
    assert record["hopper"].only == ("sm_90",)
    corners = record["structs"].signature.parameters[5].type.fields[1]
    assert corners.type.inner.fields[1].default == "0000c03f"
    assert lock.dumps(record) == TEXT


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_every_build_locks_alike(target):
    description = describe(everything(target))
    record = lock.updated(lock.read(FORMAT_1), description)
    assert record == lock.read(FORMAT_1)
    assert lock.dumps(record) == TEXT


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_every_build_of_the_additions_locks_alike(target):
    record = record_of(describe(additions(target)))
    assert record == lock.read(FORMAT_2)
    assert lock.dumps(record) == FORMAT_2.read_text("utf-8")


def test_a_kernel_that_a_build_leaves_out_is_unchecked():
    partial = record_of(describe(everything("cpu")))
    reread = lock.loads(lock.dumps(partial).encode(), "abi.json")
    for changes in (compare(lock.read(FORMAT_1), partial), compare(reread, lock.read(FORMAT_1))):
        assert [(change.verdict, change.where) for change in changes] == [("unchecked", "hopper")]


def test_a_kernel_that_is_newly_left_out_breaks(tmp_path):
    (tmp_path / "abi.json").write_text(TEXT.replace('"sm_90"', '"sm_80"'), encoding="utf-8")
    with pytest.raises(AbiError, match="hopper: was built for sm_80, and is now built for sm_90"):
        assert_abi(everything("cuda"), tmp_path / "abi.json")


@pytest.mark.parametrize(
    ("target", "only", "verdict"),
    [
        ("cuda", "cuda", "breaking"),
        ("cuda", "sm_80", "breaking"),
        ("cuda", "sm_90a", "unchecked"),
        ("cuda", "gfx90a", "unchecked"),
        ("cpu", "sm_80", "unchecked"),
        ("cpu", "cpu", "breaking"),
    ],
)
def test_only_a_build_that_should_have_a_kernel_can_miss_it(target, only, verdict):
    locked = lock.read(FORMAT_1) | {"made_by_a_macro": Callee((only,), Signature("made_by_a_macro", ()))}
    description = describe(everything(target))
    verdicts = {change.where: change.verdict for change in compare(locked, record_of(description, locked))}
    assert verdicts["made_by_a_macro"] == verdict
    assert ("made_by_a_macro" in lock.updated(locked, description)) == (verdict == "unchecked")


def test_a_lock_as_people_save_it_reads_the_same():
    saved = json.dumps(json.loads(TEXT), indent=4).replace("\n", "\r\n").encode("utf-8-sig")
    for data in (saved, TEXT.replace("\n", "\r\n").encode("utf-8-sig"), TEXT.encode("utf-16")):
        assert lock.dumps(lock.loads(data, "abi.json")) == TEXT
    with pytest.raises(LoadError, match="it is not UTF-8 text; save it"):
        lock.loads(TEXT.replace("exact", "précis").encode("cp1252"), "abi.json")


def chain(length, width=1):
    """A lock whose structs each hold the next `width` times."""
    types = {f"S{length}": {"name": f"S{length}", "integer": "int32_t", "values": {}}}
    for level in range(length):
        inner = {"type": f"S{level + 1}", "uses": f"S{level + 1}"}
        fields = [{"name": f"f{index}", "offset": index, **inner} for index in range(width)]
        types[f"S{level}"] = {"name": f"S{level}", "size": 4, "align": 4, "fields": fields}
    kernels = {"k": {"parameters": [{"name": "s", "type": "S0", "uses": "S0"}]}}
    return json.dumps({"format": 1, "abi": 1, "kernels": kernels, "types": types})


def test_a_type_on_very_many_paths_is_visited_once():
    old, new = (lock.loads(chain(30, width=4).encode(), "abi.json") for _ in range(2))
    assert compare(old, new) == []
    assert len(json.loads(lock.dumps(old))["types"]) == 31


DAMAGED = {
    "not JSON": TEXT[:500],
    "line 1 column 1": "",
    "merge conflict": TEXT.replace('  "abi"', '<<<<<<< HEAD\n  "abi"'),
    "must be an object": "[]",
    "lacks the key 'format'": "{}",
    "format 3, .* upgrade icffi": '{"format": 3, "novelty": []}',
    "format must be an integer": TEXT.replace('"format": 1', '"format": true'),
    "ABI version 7": TEXT.replace('"abi": 1', '"abi": 7'),
    "unknown key 'paramters'": TEXT.replace("parameters", "paramters"),
    "'saxpy' twice": TEXT.replace('"daxpy": {', '"saxpy": {'),
    r"parameters has 'x' twice": TEXT.replace('"name": "a"', '"name": "x"'),
    r"fields\[0\].offset must be an integer": TEXT.replace('"offset": 0', '"offset": "0"'),
    "default must be bytes in hex": TEXT.replace('"61"', '"6"'),
    "lacks the key 'uses'": TEXT.replace(', "uses": "Config"', ""),
    "uses Config, which is not in its type": TEXT.replace('"type": "Config"', '"type": "float"'),
    "malformed shape: axes are": TEXT.replace('"In<void>"', r'"InArray<float, \"a, b\">"'),
    r"\] is nested deeper": TEXT.replace('"In<void>"', f'"{"List<" * 40}float{">" * 40}"'),
    "not among the types": TEXT.replace('"Config": {', '"Other": {'),
    "not printable": TEXT.replace('"saxpy": {', '"\\ud800": {'),
    "holds itself": chain(3).replace('"type": "S3", "uses": "S3"', '"type": "S0", "uses": "S0"'),
    "deeper than the limit of 32": chain(40),
    "nested too deeply": "[" * 100_000,
    "limit of 256": TEXT.replace('"parameters": [', '"parameters": [' + "{}," * 300),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_lock_names_the_cause(cause):
    with pytest.raises(LoadError, match=f"abi.json is not a usable lock file: .*{cause}"):
        lock.loads(DAMAGED[cause].encode(), "abi.json")


def test_a_missing_or_huge_lock_is_refused(tmp_path):
    with pytest.raises(LoadError, match=r"No such file.*icffi lock"):
        lock.read(tmp_path / "abi.json")
    with (tmp_path / "abi.json").open("wb") as file:
        file.truncate(1 << 32)
    with pytest.raises(LoadError, match="limit of 16 MiB"):
        lock.read(tmp_path / "abi.json")
