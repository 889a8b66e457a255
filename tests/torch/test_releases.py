"""PyTorch's allocator against the oldest and the newest release. `make torch` runs these."""

import os
import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import pytest

import tenure
from tenure._adapters import torch_build

HERE = Path(__file__).resolve().parent
RELEASES = HERE.parent.parent / "build" / "torch"
STRICT = ("-Wall", "-Wextra", "-Werror")
ADAPTER = str(torch_build._SOURCES / "allocator.cpp")

# All are about pinned memory's history, which Tenure does not keep. PyTorch's own defaults answer
# that there is none.
RIGHT_BY_DEFAULT = {
    "get_traces",
    "is_history_enabled",
    "record_external_register",
    "record_external_unregister",
    "record_history",
}


def command_for(release):
    """The very command that a user's first import runs."""
    home = RELEASES / release / "torch"
    version = types.SimpleNamespace(**runpy.run_path(home / "version.py"))
    torch = types.SimpleNamespace(
        __file__=home / "__init__.py", version=version, compiled_with_cxx11_abi=lambda: True
    )
    return torch_build._command(torch)


def compiler_for(release):
    command = command_for(release)
    return [*command[: command.index(ADAPTER)], *STRICT]


def virtual_methods(release):
    headers = [RELEASES / release / "torch" / "include" / name for name in torch_build._HEADERS]
    text = re.sub(r"//.*", "", "".join(map(Path.read_text, headers)))
    base = r"^(?:struct|class) (?:\w+ )?(?:Device|CUDA|Host)?Allocator\b[^;{]*\{(.*?)^\};"
    classes = re.findall(base, text, re.MULTILINE | re.DOTALL)
    assert len(classes) == len(headers)
    return set(re.findall(r"\bvirtual [^(~]*?(\w+)\(", "".join(classes)))


@pytest.mark.parametrize("release", ["oldest", "newest"])
def test_the_allocator_compiles(release):
    subprocess.run([*compiler_for(release), "-fsyntax-only", ADAPTER], check=True)


def test_no_added_method_is_overlooked():
    """Most have a default that throws or does nothing, so the compiler would not tell."""
    defined = [word for word in command_for("newest") if word.startswith("-DHAS_")]
    sources = "".join(map(Path.read_text, torch_build._source_files()))
    guards = {f"-DHAS_{name}" for name in re.findall(r"#ifdef HAS_(\w+)", sources)}
    assert set(defined) == guards, "PyTorch has dropped or renamed a method"

    overridden = set(re.findall(r"(\w+)\([^{};]*\)(?: const)? override", sources))
    added = virtual_methods("newest") - virtual_methods("oldest")
    assert added - overridden == RIGHT_BY_DEFAULT


@pytest.mark.parametrize(
    ("name", "release"), [("host_pools", "newest"), ("history", "oldest"), ("imports", "oldest")]
)
def test_a_part_runs_against_pytorchs_own_code(tmp_path, name, release):
    compiler = [word for word in compiler_for(release) if word not in ("-shared", "-O2")]
    (runtime,) = Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/lib/libcudart.so.*")
    libraries = [Path(tenure.get_library()), runtime, *RELEASES.glob(f"{release}/torch/lib/*")]
    paths = ":".join(str(each.parent) for each in libraries)
    program = tmp_path / name
    source = [f"-I{torch_build._SOURCES}", HERE / f"{name}.cpp"]
    subprocess.run([*compiler, *source, *libraries, "-o", program], check=True)
    variables = {**os.environ, "TENURE_DRIVER": "cpu", "LD_LIBRARY_PATH": paths}
    subprocess.run([program], env=variables, check=True)
