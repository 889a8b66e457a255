"""What the library exports and links, and what the installed package carries."""

import importlib.metadata
import os
import re
import shlex
import subprocess
import sys

import public_api
import pytest
from support import DATA, LIBRARY, NO_GPU, PACKAGE, ROOT, environment, tenure

HEADER = (ROOT / "include" / "tenure" / "tenure.h").read_text()
# Before glibc 2.34, libc came as several files.
PARTS_OF_LIBC = re.compile(r"(libc|libdl|libpthread|librt|ld-linux[\w-]*)\.so\.\d+")

each_library = pytest.mark.parametrize(
    "library", [LIBRARY, ROOT / "build" / "libtenure.so"], ids=["installed", "built"]
)


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def exports(library):
    lines = output("nm", "--dynamic", "--defined-only", library).splitlines()
    symbols = (line.split()[1:] for line in lines)
    # Symbols of type A name a version of the interface.
    return {name.partition("@")[0] for kind, name in symbols if kind != "A"}


@each_library
def test_the_library_exports_exactly_the_headers_functions(library):
    declared = re.findall(r"^(?!static|typedef)\w[\w ]*[ *](tenure_\w+)\(", HEADER, re.MULTILINE)
    assert "tenure_alloc" in declared
    assert exports(library) == {*declared, "tenure_attach_stand_in"}


@each_library
def test_the_library_links_only_libc(library):
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", output("readelf", "--dynamic", library))
    assert "libc.so.6" in needed
    assert [name for name in needed if not PARTS_OF_LIBC.fullmatch(name)] == []


def test_the_cpu_driver_exports_only_driver_calls_and_its_controls():
    library = ROOT / "build" / "libtenure_cpu_driver.so"
    header = (ROOT / "cpu_driver" / "control.h").read_text()
    controls = set(re.findall(r"^\w[\w ]*[ *](tenure_cpu_\w+)\(", header, re.MULTILINE))
    calls = {name for name in exports(library) if re.fullmatch(r"cu[A-Z]\w+", name)}
    assert {"cuMemAlloc_v2", "cuStreamQuery_ptsz", "cuGetProcAddress"} <= calls
    assert exports(library) - calls == controls
    # With no relocation that names a call, no other library's symbol can take its place.
    assert not calls & set(output("readelf", "--relocs", "--wide", library).split())


def test_the_public_api_is_the_recorded_one():
    recorded, present = set((DATA / "api.txt").read_text().splitlines()), set(public_api.lines())
    assert not recorded - present, "programs rely on these, so they must stay as they are"
    assert not present - recorded, "if these are to be public, add them with public_api.py"


def test_the_extension_uses_the_stable_abi_and_exports_only_its_entry():
    assert exports(PACKAGE / "_core.abi3.so") == {"PyInit__core"}


def test_every_version_is_the_headers():
    (version,) = re.findall(r'#define TENURE_VERSION "(.+)"', HEADER)
    assert importlib.metadata.version("tenure") == version
    assert tenure("--version").stdout == f"tenure {version}\n"


def test_every_public_name_is_there_without_a_gpu():
    code = "from tenure import *; pinned_empty; print(Buffer(8, 'host').nbytes, stats().live_bytes)"
    assert output(sys.executable, "-c", code, env=environment(**NO_GPU)) == "8 0\n"


def test_c_code_in_the_process_shares_the_extensions_core():
    code = """
import ctypes
from tenure import _core
library, block = ctypes.CDLL("libtenure.so.0"), ctypes.c_void_p()
library.tenure_alloc(ctypes.byref(block), ctypes.c_size_t(99), _core.DEVICE, None)
print(_core.stats(_core.DEVICE, 0)["live_bytes"])
"""
    assert output(sys.executable, "-c", code, env=environment()) == "99\n"


def test_the_quickstart_builds_against_the_package_and_frees_everything(tmp_path):
    program = tmp_path / "quickstart"
    compiler = shlex.split(os.getenv("CC", "cc"))
    flags = [f"-I{PACKAGE}/include", LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", "-pthread"]
    subprocess.run([*compiler, ROOT / "examples/quickstart.c", *flags, "-o", program], check=True)

    result = tenure("run", program)
    assert result.returncode == 0
    assert "came back intact" in result.stdout
    assert re.search(r"^device 0 +32\.0 MiB .* 0 B$", result.stderr, re.MULTILINE)
    assert re.search(r"^host +64\.0 MiB .* 0 B$", result.stderr, re.MULTILINE)
