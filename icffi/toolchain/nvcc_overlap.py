"""Running the steps that `nvcc --dryrun` lists, with the host's beside each architecture's.

nvcc runs its host and device front ends one after the other, even with --threads, only because the first
makes up a module id for the second. With the id written beforehand they can overlap, which takes a quarter
off a small file's compile.
"""

import os
import re
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from icffi.toolchain import process
from icffi.toolchain.compiler import job_count

_MAKES_ID = " --gen_module_id_file "
_job_slots: dict[int, threading.Semaphore] = {}  # by their number; for all files together, to bound memory
os.register_at_fork(after_in_child=_job_slots.clear)  # A child lacks the threads that would give them back.


class Schedule(NamedTuple):
    variables: dict[str, str]
    chains: list[list[str]]  # the host's first; independent of each other
    finish: list[str]
    id_file: str


def _variables_and_steps(dryrun: str) -> tuple[dict[str, str], list[str]]:
    lines = re.findall(r"^#\$ (.*)", dryrun, re.MULTILINE)
    variables = dict(line.split("=", 1) for line in lines if re.match(r"\w+=", line))
    return variables, [line for line in lines if not re.match(r"\w+=|rm ", line)]


def _run_step(step: str, work: Path, variables: dict[str, str]) -> None:
    process.run(["/bin/sh", "-c", step], work, variables)  # as nvcc does


def preprocess_for_host(dryrun: str, work: Path) -> str:
    """`nvcc -E` would give a device pass's view, and refuses several architectures."""
    variables, steps = _variables_and_steps(dryrun)
    for step in steps:
        if " -E " in step and (output := re.search(r'-o "([\w.]+\.cpp4\.ii)"', step)):
            _run_step(step, work, variables)
            return os.fsdecode((work / output[1]).read_bytes())
    return ""


def read_plan(dryrun: str) -> Schedule | None:
    """None unless the steps are the usual ones. Other options and versions are left to nvcc itself."""
    variables, steps = _variables_and_steps(dryrun)
    id_files = set(re.findall(r'--module_id_file_name "([\w.]+)"', dryrun))
    if len(id_files) != 1 or len(steps) < 2 or not steps[-2].startswith("fatbinary "):
        return None
    host: list[str] = []
    devices: dict[str | None, list[str]] = defaultdict(list)
    for step in steps[:-2]:
        arch = re.search(r"\.(compute_\w+)\.", step)  # file names have it only when there are several
        (host if ".cpp4.ii" in step else devices[arch[1] if arch else None]).append(
            step.replace(_MAKES_ID, " ")
        )
    usual = re.fullmatch(r".* -E .*\ncudafe\+\+ .*", "\n".join(host)) and all(
        re.fullmatch(r'.* -E .*\n\S*cicc"? .*\nptxas .*', "\n".join(chain)) for chain in devices.values()
    )
    return Schedule(variables, [host, *devices.values()], steps[-2:], *id_files) if usual else None


def run_plan(plan: Schedule, work: Path, module_id: str) -> None:
    slots = _job_slots.setdefault(job_count(), threading.Semaphore(job_count()))

    def run(steps: list[str]) -> None:
        with slots:
            for step in steps:
                _run_step(step, work, plan.variables)

    (work / plan.id_file).write_text(module_id)
    with ThreadPoolExecutor(len(plan.chains)) as pool:
        list(pool.map(run, plan.chains))
    run(plan.finish)
