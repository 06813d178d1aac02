"""What needs a process of its own: the debugging variables, exit, and the manual's code."""

import re
from pathlib import Path

import pytest

TRACED = """
    import nvtx
    names = []

    class Spy(nvtx.annotate):
        def __init__(self, name, domain):
            super().__init__(name, domain=domain)
            self.name = name

        def __enter__(self):
            names.append(self.name)
            return super().__enter__()

    nvtx.annotate = Spy
    x, out = icffi.empty(4).fill(3), icffi.zeros(4)
    bound = lib.copy_after.bind(x, out, 0)
    names.clear()
    lib.length_of(x)
    bound()
    assert out.numpy().tolist() == [3] * 4
    print(*names[:2])
"""


def test_trace_names_a_range_after_each_kernel(target, run_with_lib):
    assert run_with_lib(TRACED, ICFFI_TRACE="1").stdout.split() == ["length_of", "pipeline"]
    assert run_with_lib(TRACED, ICFFI_TRACE="0").stdout.split() == []


@pytest.mark.parametrize("call", ["lib.crash(x)", "pipe.run()"])
def test_sync_makes_a_fault_name_its_kernel(target, run_with_lib, call):
    script = f"""
        x = icffi.zeros(4)
        with icffi.Pipeline() as pipe:
            lib.copy_after(x, x, 0)
            lib.crash(x)
        lib.copy_after(x, x, 0)
        try:
            {call}
        except icffi.CudaError as error:
            print(error)
    """
    result = run_with_lib(script, ICFFI_SYNC="1")
    assert result.stdout.startswith("crash")
    assert result.stderr == ""


def test_exit_with_live_objects_is_silent(target, run_with_lib):
    result = run_with_lib("""
        import os, sys, threading

        def busy():
            stream, x, host = icffi.Stream(), icffi.zeros(4), icffi.pinned(4)
            with icffi.Pipeline() as pipe:
                lib.copy_after(x, host, 0, stream=stream)
                lib.copy_after(x, x.copy(), 0)
            job = lib.copy_after.submit(x, np.zeros(4, "float32"), 30, stream=stream)

            class Foreign:
                __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

            icffi.from_dlpack(Foreign()).copy(stream=stream)
            alive = [stream, stream.record(), x, x.__dlpack__(stream=-1), host, pipe, pipe.submit(), job]
            alive += [icffi.from_dlpack(Foreign()), icffi.Device()]
            return alive

        # Each of these goes at another stage of the interpreter's end.
        here, cycle, os.kept, sys.kept, np.kept = (busy() for _ in range(5))
        cycle.append(cycle)
        threading.Thread(target=lambda kept: threading.Event().wait(), args=[busy()], daemon=True).start()
        icffi.Stream().__enter__()
    """)
    assert result.stdout + result.stderr == ""


def test_the_manuals_code_runs(target, run_python):
    manual = (Path(__file__).parents[2] / "docs" / "runtime.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert len(blocks) >= 6
    assert run_python("\n".join(blocks)).stderr == ""


@pytest.mark.parametrize("sync", ["0", "1"])
def test_a_kernels_printf_is_out_when_a_wait_returns(target, run_with_lib, sync):
    script = """
        import os
        x, host, stream = icffi.zeros(4), np.zeros(4, "float32"), icffi.Stream()
        waits = [
            lambda number: lib.say(host, number),
            lambda number: lib.say.submit(x, number).wait(),
            lambda number: (lib.say(x, number, stream=stream), stream.synchronize()),
            lambda number: (lib.say(x, number), icffi.Event().record().wait()),
            lambda number: (lib.say(x, number), x.numpy()),
            lambda number: lib.say(x, number) if os.environ["ICFFI_SYNC"] == "1" else lib.say(host, number),
        ]
        for number, wait in enumerate(waits):
            wait(number)
            os.write(1, b"host\\n")
    """
    lines = run_with_lib(script, ICFFI_SYNC=sync).stdout.splitlines()
    assert lines == [line for number in range(6) for line in (f"device {number}", "host")]
