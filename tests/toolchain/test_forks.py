"""A process forks while another of its threads builds. Both must go on."""

import pytest
from toolchain.support import returning, write

# HOLD stops the building thread at one point, in the parent alone, until the fork has happened.
SCRIPT = """
import ctypes, os, signal, sys, threading, warnings
from icffi.errors import BuildError
from icffi.toolchain.builder import cached_build
warnings.simplefilter("ignore")
os.sched_getaffinity = lambda process: {0}
parent, held, forked = os.getpid(), threading.Event(), threading.Event()

def hold():
    if os.getpid() == parent:
        held.set()
        forked.wait()

def build(name):
    try:
        print(name, ctypes.CDLL(str(cached_build(f"FOLDER/{name}.cu", arch="sm_80"))).value(), flush=True)
    except BuildError as error:
        print(name, error, flush=True)

HOLD
thread = threading.Thread(target=build, args=["a"])
thread.start()
held.wait()
if not (child := os.fork()):
    signal.alarm(200)
    build("b")
    sys.exit()
os.waitpid(child, 0)
forked.set()
thread.join()
"""
IN_A_COMPILE = """
from icffi.toolchain import process
def run(command, *rest, run=process.run, **named):
    if command[0] == "/bin/sh":
        hold()
    return run(command, *rest, **named)
process.run = run
"""
IN_AN_IMPORT = """
sys.addaudithook(lambda event, arguments: event == "import" and arguments[0] == "filelock" and hold())
"""


@pytest.mark.parametrize(
    ("hold", "child"),
    [(IN_A_COMPILE, "b 2"), (IN_AN_IMPORT, "start workers with spawn")],
    ids=["compile", "import"],
)
def test_a_fork_during_a_build(cache, tmp_path, run_python, hold, child):
    write(tmp_path / "a.cu", returning(1))
    write(tmp_path / "b.cu", returning(2))
    result = run_python(SCRIPT.replace("HOLD", hold).replace("FOLDER", str(tmp_path)))
    first, second = result.stdout.splitlines()
    assert first.endswith(child)
    assert (second, result.stderr) == ("a 1", "")
