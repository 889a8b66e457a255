"""Users' projects build against what `cmake --install` gives, outside the tree."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, ROOT, environment

import tenure

CMAKE = Path(sys.executable).with_name("cmake")


def run(*command, **variables):
    options = {"env": environment(**variables), "timeout": PATIENCE}
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture
def prefix(tmp_path):
    run(CMAKE, "--install", ROOT / "build", "--prefix", tmp_path / "first")
    return (tmp_path / "first").rename(tmp_path / "moved since")


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "tests" / "consumer", tmp_path / "project")


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_cmake_finds_the_package_for_c_and_cpp(prefix, project):
    run(CMAKE, "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run(CMAKE, "--build", project / "build")
    assert run(project / "build" / "in_c") == f"{tenure.__version__}\n"
    assert run(project / "build" / "in_cpp") == "1000\n0\n"


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="there is no pkg-config")
def test_pkg_config_gives_the_version_and_the_flags(prefix, project):
    (folder,) = prefix.glob("**/pkgconfig")
    found = {"PKG_CONFIG_PATH": str(folder), "LD_LIBRARY_PATH": str(folder.parent)}
    assert run("pkg-config", "--modversion", "tenure", **found) == f"{tenure.__version__}\n"
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "tenure", **found))
    run("cc", project / "round_trip.c", *flags, "-o", project / "program")
    assert run(project / "program", **found) == f"{tenure.__version__}\n"


def test_the_installed_library_has_the_name_of_the_wheels(prefix):
    """So a process that loads both has one core."""
    (library,) = prefix.glob(f"**/libtenure.so.{tenure.__version__}")
    for each in (library, tenure.get_library()):
        assert "soname: [libtenure.so.0]" in run("readelf", "--dynamic", each)
