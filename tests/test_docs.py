import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import icffi

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/calling.md", "docs/moving.md", "docs/products.md", "docs/attention.md"]
)
def test_the_python_runs(page, target, run_python, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert blocks(page, "python")
    assert run_python("\n".join(blocks(page, "python"))).stderr == ""


@pytest.mark.parametrize("page", ["README.md", "docs/kernels.md"])
def test_the_first_kernel_is_the_example(page):
    assert blocks(page, "cpp")[0].endswith((ROOT / "examples/saxpy/saxpy.cu").read_text())


def test_the_tutorial_runs_in_an_empty_folder(target, run_python, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (source,) = blocks("docs/tutorial.md", "cpp")
    path = Path(source.splitlines()[0].removeprefix("// "))
    path.parent.mkdir()
    path.write_text(source)
    run_python("\n".join(blocks("docs/tutorial.md", "python")))
    for line in blocks("docs/tutorial.md", "sh")[0].splitlines():
        subprocess.run([sys.executable, "-m", *line.split()], check=True)


@pytest.mark.parametrize(
    ("page", "source"), [("docs/signatures.md", "mykernels/signatures.cu"), ("docs/existing.md", "plain.cu")]
)
def test_a_page_is_one_library_and_one_program(page, source, target, run_python, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path(source).parent.mkdir(exist_ok=True)
    Path(source).write_text("\n".join(blocks(page, "cpp")))
    program = "\n".join(blocks(page, "python"))
    # Each `except` on the page must be reached.
    run_python(program.replace("\nexcept ", "\n    raise SystemExit('not refused')\nexcept "))


def test_only_the_documented_attributes_hide_kernels(on_cpu):
    lib = icffi.load(ROOT / "examples/saxpy")
    listed = re.search(r"library's own attributes \((.*?)\)", (ROOT / "docs/calling.md").read_text())[1]
    own = {name for name in dir(lib) if not name.startswith("_") and name not in lib}
    assert own == set(re.findall(r"\w+", listed))


def test_the_reference_has_every_public_name():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text()))
    assert {*icffi.__all__, *icffi.ops.__all__} <= named


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        text = (page.parent / path if path else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-")
            for each in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings, f"{path}#{anchor}"


@pytest.mark.parametrize("page", ["ops", "products", "attention"])
def test_an_ops_parameters_can_be_passed_in_the_documented_order(page):
    shown = re.findall(r"`(\w+)\(([^`]*=[^`]*)\)`", (ROOT / f"docs/{page}.md").read_text())
    assert shown
    for name, parameters in shown:
        names = [each.partition("=")[0] for each in parameters.split(", ")]
        assert list(inspect.signature(getattr(icffi.ops, name)).bind(*names).arguments) == names
