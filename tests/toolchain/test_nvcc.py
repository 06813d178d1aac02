import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from toolchain.support import EXPORT, call, nvcc_script, returning, script, write

from icffi.abi import binary
from icffi.errors import BuildError
from icffi.paths import PACKAGE
from icffi.toolchain import gpus, nvcc, nvcc_overlap, process, toolkit
from icffi.toolchain.builder import cached_build

ONE = {"arch": "sm_80"}
BUILD = (
    "import sys; from icffi.toolchain.builder import cached_build as b; print(b(sys.argv[1], arch='sm_80'))"
)


def start(program, *arguments, **options):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, cwd=PACKAGE.parent, stdout=subprocess.PIPE, text=True, **options)


def describe(library):
    text = ctypes.create_string_buffer(1 << 20)
    ctypes.CDLL(str(library)).icffilib_describe(text, ctypes.c_size_t(len(text)))
    return json.dumps(json.loads(text.value))


def test_a_library_of_several_files(cache, tmp_path):
    """Also with a byte-order mark, CRLF and the crate's header."""
    kernel = "ICFFI_KERNEL({})(icffi::LaunchParams) {{ return cudaSuccess; }}\r\n"
    write(tmp_path / "a.cu", '\ufeff#include "iro_cuda_ffi.h"\r\n// é\r\n' + kernel.format("plain"))
    guard = "#if __CUDA_ARCH__ && !defined(__CUDA_ARCH_FEAT_SM90_ALL)\n#error not sm_90a\n#endif\n"
    write(tmp_path / "b.cu", f"#include <icffi.h>\nICFFI_ONLY(sm_90a);\n{guard}" + kernel.format("hopper"))
    write(tmp_path / "c.cu", "#error never compiled\nICFFI_ONLY(hip);\n" + kernel.format("amd"))
    library = cached_build(tmp_path, arch="sm_90")
    binary.check(library)
    assert (call(library, "icffilib_kernel_count"), call(library, "icffi_hopper")) == (2, 0)
    assert "ICFFI_ONLY(hip) and this library was built for cuda (sm_90)" in describe(library)
    exports = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True).split()[2::3]
    assert {name for name in exports if not name.startswith("icffilib_")} == {"icffi_plain", "icffi_hopper"}
    assert "cudart" not in subprocess.check_output(["readelf", "-d", library], text=True)


@pytest.mark.parametrize("name", ["a b, it's é #1 $HOME", '"q" `touch ran` $(touch ran); \\'])
def test_paths_and_defines_stay_text(tmp_path, monkeypatch, name):
    folder = tmp_path / name
    monkeypatch.setenv("ICFFI_CACHE", str(folder / "cache"))
    text = 'a, b\'s "$HOME" `x` \\ é'
    source = f"""#include "near.h"
        #include <far.h>
        __global__ void k(int* x) {{ *x = FAR; }}
        extern "C" int other();
        {EXPORT} const char* text() {{ return TEXT; }}
        {returning("NEAR + FAR + PAIR(10, 20) + other()")}"""
    write(folder / f"{name}.cu", source)
    write(folder / "near.h", "#define NEAR 1")
    far = write(folder / name / "far.h", "#define FAR 2")
    write(folder / "other.c", "int other(void) { return 100; }")
    subprocess.run(["gcc", "-shared", "other.c", "-o", far.parent / "libother.so.1"], cwd=folder, check=True)
    defines = {"TEXT": json.dumps(text, ensure_ascii=False), "PAIR(a, b)": "(a + b)"}
    options = {"defines": defines, "include": far.parent, "link": "other", "link_dirs": far.parent, **ONE}

    library = cached_build(folder, **options)
    function = ctypes.CDLL(str(library)).text
    function.restype = ctypes.c_char_p
    assert (call(library), function().decode()) == (133, text)
    assert cached_build(folder, **options) == library
    far.write_text("#error edited")
    with pytest.raises(BuildError, match=r"far\.h:1: error: #error edited"):
        cached_build(folder, **options)
    assert not list(tmp_path.rglob("ran"))


def test_a_header_read_only_for_the_device_counts(cache, tmp_path):
    write(tmp_path / "a.cu", '#if __CUDA_ARCH__ == 800\n#include "old.h"\n#endif')
    header = write(tmp_path / "old.h", "")
    cached_build(tmp_path, arch=["sm_80", "sm_90"])
    header.write_text("#error edited")
    with pytest.raises(BuildError, match="edited"):
        cached_build(tmp_path, arch=["sm_80", "sm_90"])


@pytest.mark.parametrize(("mode", "arch"), [("-c", ["sm_90a"]), ("-dc", ["sm_80", "sm_90"])])
def test_overlapped_steps_make_the_same_object_as_nvcc(tmp_path, mode, arch):
    text = (
        "namespace { __device__ int g; __global__ void k(int* x) { *x = g; } } void f() { k<<<1, 1>>>(0); }"
    )
    command = [toolkit.find_nvcc(), mode, write(tmp_path / "a.cu", text), "--keep", *nvcc.gencode(arch)]
    plain, overlapped = tmp_path / "plain", tmp_path / "overlapped"
    plain.mkdir()
    overlapped.mkdir()
    process.run(command, plain)
    plan = nvcc_overlap.read_plan(process.run([*command, "--dryrun"], overlapped))
    assert len(plan.chains) == 1 + len(arch)
    nvcc_overlap.run_plan(plan, overlapped, (plain / plan.id_file).read_text())
    assert (overlapped / "a.o").read_bytes() == (plain / "a.o").read_bytes()


def test_unusual_steps_are_left_to_nvcc(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(nvcc_overlap, "run_plan", None)
    flags = ["-MD", "-gencode", "arch=compute_80,code=sm_86"]
    assert call(cached_build(write(tmp_path / "a.cu", returning(1)), flags=flags, **ONE)) == 1


def test_a_compile_error_gives_file_line_and_log(cache, tmp_path):
    source = write(tmp_path / "a.cu", "\n__global__ void k() { first = 1; }\nint x = second;\n")
    with pytest.raises(BuildError) as caught:
        cached_build(source, **ONE)
    message = str(caught.value)
    assert message.startswith(f'{source}:2: error: identifier "first" is undefined')
    assert "second" not in message
    assert "second" in Path(message.rpartition("The full log is ")[2]).read_text()


def test_a_refused_parameter_gives_its_type_and_the_users_line(cache, tmp_path):
    text = "#include <icffi.h>\n\nICFFI_KERNEL(k)(icffi::LaunchParams, float* x) { return cudaSuccess; }"
    source = write(tmp_path / "a.cu", text)
    with pytest.raises(BuildError) as caught:
        cached_build(source, **ONE)
    lines = str(caught.value).splitlines()
    assert lines[0].startswith(f"{source}:3: error: static assertion failed")
    assert "[with T=float *]" in lines[1]
    assert len(lines) == 4


def test_a_constant_in_another_file_needs_rdc(cache, tmp_path):
    write(tmp_path / "a.cu", "__constant__ int c;")
    write(
        tmp_path / "b.cu",
        returning(1, before="extern __constant__ int c; __global__ void k(int* x) { *x = c; }"),
    )
    with pytest.raises(BuildError, match=r"(?s)b\.cu:1: error.*rdc = true"):
        cached_build(tmp_path, **ONE)
    write(tmp_path / "icffi.toml", "rdc = true")
    assert call(cached_build(tmp_path, **ONE)) == 1


def test_what_the_linker_lacks_fails_the_build(cache, tmp_path):
    source = write(tmp_path / "a.cu", returning("elsewhere()", before="int elsewhere();"))
    with pytest.raises(BuildError, match=r"(?s)undefined reference to `elsewhere\(\)'.*`link`"):
        cached_build(source, **ONE)
    with pytest.raises(BuildError, match=r"(?s)cannot find -lnowhere.*link_dirs"):
        cached_build(source, link=["nowhere"], **ONE)


def test_the_environment_and_the_host_compiler_are_in_the_key(cache, tmp_path, monkeypatch):
    source = write(tmp_path / "a.cu", returning("A + B"))
    host = script(tmp_path / "g++", 'exec g++ -DB=10 "$@"')
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", f"-DA=1 -ccbin {host}")
    assert call(cached_build(source, **ONE)) == 11
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", f"-DA=2 -ccbin {host}")
    assert call(cached_build(source, **ONE)) == 12
    script(host, 'exec g++ -DB=200 "$@"')
    assert call(cached_build(source, **ONE)) == 202


def test_eight_cold_processes_compile_once_and_a_warm_one_imports_little(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("ICFFI_NVCC", str(nvcc_script(tmp_path / "nvcc", f"echo >> {tmp_path}/compiles")))
    source = write(tmp_path / "a.cu", returning(1))
    builders = [start(BUILD, source) for _ in range(8)]
    (library,) = {builder.communicate()[0].strip() for builder in builders}
    assert [builder.returncode for builder in builders] == [0] * 8
    assert call(library) == 1

    program = f"import sys; old = set(sys.modules); {BUILD}; print(*set(sys.modules) - old)"
    warm, *modules = start(program, source).communicate()[0].split()
    slow = {"filelock", "subprocess", "concurrent", "dataclasses", "tempfile", "shutil", "tomllib", "hashlib"}
    assert (warm, slow & set(modules)) == (library, set())
    assert (tmp_path / "compiles").read_text() == "\n" * 3  # the file's scan and compile, and the runtime


def test_a_build_succeeds_after_one_was_killed(cache, tmp_path, monkeypatch):
    started = tmp_path / "started"
    stall_once = f"test -e {started} || {{ echo partial > unit.o; touch {started}; sleep 60; }}"
    monkeypatch.setenv("ICFFI_NVCC", str(nvcc_script(tmp_path / "nvcc", stall_once)))
    source = write(tmp_path / "a.cu", returning(1))
    with start(BUILD, source, start_new_session=True) as builder:
        while not started.exists() and builder.poll() is None:
            time.sleep(0.01)
        builder.kill()
        try:  # its compiler is still alive
            assert call(cached_build(source, **ONE)) == 1
        finally:
            os.killpg(builder.pid, signal.SIGKILL)
    assert not list((cache / "work").iterdir())


@pytest.mark.parametrize(
    ("present", "requested", "expected"),
    [
        ((), (), ("sm_80", "sm_90")),
        ((89, 100), (), ("sm_89", "sm_100")),
        ((61, 90), (), ("sm_90",)),
        ((61, 75), (), ("sm_75",)),
        ((75, 80), (), ("sm_80",)),
        ((90,), ("sm_90a", "gfx90a", "sm_80"), ("sm_80", "sm_90a")),
    ],
)
def test_architectures(monkeypatch, present, requested, expected):
    monkeypatch.setattr(gpus, "architectures", lambda: present)
    assert nvcc.Nvcc().architectures(requested) == expected


@pytest.mark.parametrize(("present", "requested"), [((70,), ()), ((90,), ("sm_70",))])
def test_old_architectures_are_refused(monkeypatch, present, requested):
    monkeypatch.setattr(gpus, "architectures", lambda: present)
    with pytest.raises(BuildError, match=r"sm_70.*7\.5 or later"):
        nvcc.Nvcc().architectures(requested)


def test_ptx_is_for_the_newest_portable_architecture():
    assert nvcc.gencode(["sm_80", "sm_89", "sm_90a"])[1::2] == [
        "arch=compute_80,code=sm_80",
        "arch=compute_89,code=[sm_89,compute_89]",
        "arch=compute_90a,code=sm_90a",
    ]


def test_the_driver_is_asked_once_per_boot_and_set_of_devices(cache, tmp_path, monkeypatch):
    script(tmp_path / "bin/nvidia-smi", f"echo >> {tmp_path}/asked; echo 9.0; echo 10.0; echo 9.0")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(gpus, "_BOOT_ID", write(tmp_path / "boot", "1"))
    monkeypatch.setattr(gpus, "_DEVICES", write(tmp_path / "dev/null", "").parent)
    assert gpus.architectures() == ()
    for count, changed in enumerate(["dev/nvidia0", "dev/nvidia1", "boot"], 1):
        write(tmp_path / changed, "2")
        assert gpus.architectures() == gpus.architectures() == (90, 100)
        assert (tmp_path / "asked").read_text() == "\n" * count


@pytest.mark.gpu
def test_the_architectures_include_the_drivers_first_device(cache):
    driver = ctypes.CDLL("libcuda.so.1")
    major, minor = ctypes.c_int(), ctypes.c_int()
    assert (
        driver.cuInit(0) == driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0) == 0
    )
    assert major.value * 10 + minor.value in gpus.architectures()


@pytest.fixture
def no_toolkit(tmp_path, monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH", "ICFFI_NVCC"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(toolkit, "_USUAL_ROOT", tmp_path / "cuda")


def test_without_a_compiler_the_error_says_how_to_get_one(no_toolkit, tmp_path):
    with pytest.raises(BuildError, match=re.escape('pip install ".[nvcc]"')):
        cached_build(write(tmp_path / "a.cu", ""))


def test_the_machines_toolkit_comes_before_the_wheels(no_toolkit, tmp_path):
    wheels = tmp_path / "nvidia/cu13"
    write(wheels / "include/cuda_runtime.h", "")
    with pytest.raises(BuildError, match="headers were not found"):
        toolkit.find_cuda_include()
    write(wheels / "include/crt/host_config.h", "")
    assert toolkit.find_cuda_include() == wheels / "include"
    for program in (wheels / "bin/nvcc", tmp_path / "bin/nvcc"):
        script(program, "")
        assert toolkit.find_nvcc() == program


@pytest.mark.parametrize("variable", ["PATH", "ICFFI_NVCC"])
def test_the_headers_are_those_of_the_chosen_nvcc_in_condas_layout(
    no_toolkit, tmp_path, monkeypatch, variable
):
    headers = tmp_path / "env/targets/x86_64-linux/include"
    for folder in (headers, tmp_path / "cuda/include"):
        write(folder / "cuda_runtime.h", "")
        write(folder / "crt/host_config.h", "")
    nvcc = tmp_path / "env/bin/nvcc"
    script(nvcc, "")
    monkeypatch.setenv(variable, str(nvcc.parent if variable == "PATH" else nvcc))
    assert toolkit.find_cuda_include() == headers


@pytest.mark.gpu
def test_the_reference_kernels_run_when_built_for_sm_75():
    import numpy as np

    import icffi

    lib, total = icffi.load(PACKAGE.parent / "kernels", target="cuda", arch="sm_75"), np.zeros(1, "float32")
    lib.reduce_sum_f32(np.ones(100_003, "float32"), total)
    assert total[0] == 100_003
