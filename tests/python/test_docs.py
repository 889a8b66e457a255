"""The docs say what the library does."""

import importlib.util
import re
import subprocess
import sys

import pytest
from support import PATIENCE, ROOT, compile_c

import tenure
from tenure import _core

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
API = (ROOT / "docs" / "api.md").read_text()


def test_the_table_of_options_is_the_librarys():
    options = map(_core.get_option, range(_core.option_count()))
    expected = [(o["name"], o["variable"], o["default"], o["help"]) for o in options]
    rows = re.findall(
        r"^\| `(\w+)` \| `(TENURE_\w+)` \| `?([^`|]*?)`? ?\| (.+) \|$", API, re.MULTILINE
    )
    assert rows == expected


def test_every_function_and_status_is_described():
    header = (ROOT / "include" / "tenure" / "tenure.h").read_text()
    functions = re.findall(r"^(?!static|typedef)\w[\w ]*[ *](tenure_\w+)\(", header, re.MULTILINE)
    statuses = re.findall(r"TENURE_\w+", header.split("enum tenure_status {")[1].split("}")[0])
    assert len(functions) > 20
    assert [name for name in functions + statuses if not re.search(rf"`{name}\b", API)] == []


def test_every_python_name_is_described():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in tenure.__all__ if not re.search(rf"`(tenure\.)?{name}\b", text)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", re.sub(FENCED, "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\(([^)#:]*)#?([^):]*)\)", re.sub(FENCED, "", page.read_text())
        ):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in readme] == []


def examples(language):
    for page in PAGES:
        blocks = (code for each, code in FENCED.findall(page.read_text()) if each == language)
        for number, code in enumerate(blocks):
            yield f"{page.stem}-{number}", code


def python_examples():
    for name, code in examples("python"):
        imported = set(re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE))
        has_kernels = imported & {"cupy", "jax", "pycuda", "torch"} or "cuda.jit" in code
        marks = [pytest.mark.only_on("gpu")] if has_kernels else []
        yield pytest.param(code, imported, id=name, marks=marks)


@pytest.mark.parametrize(("code", "imported"), list(python_examples()))
def test_each_python_example_runs(code, imported, driver, tmp_path):
    if missing := [name for name in imported if not importlib.util.find_spec(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    (tmp_path / "example.py").write_text(code)
    runner = ["-m", "pytest"] if "pytest" in imported else []
    subprocess.run(
        [sys.executable, *runner, "example.py"], cwd=tmp_path, check=True, timeout=PATIENCE
    )


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=name) for name, code in examples("c") if "int main(" in code]
)
def test_each_whole_c_example_runs(code, driver, tmp_path):
    (tmp_path / "example.c").write_text(code)
    program = compile_c(tmp_path / "example.c", tmp_path, "-Wall", "-Wextra", "-Werror")
    subprocess.run([program], check=True, timeout=PATIENCE)
