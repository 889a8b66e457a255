"""Which driver the stand-in gets, and where the folder of links to the two is made."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import CPU_DRIVER, PROGRAMS, STAND_IN, TENURE, compile_library, environment, tenure

from tenure._stand_in import StandInError, folder

SHOW_PATH = "sh", "-c", 'printf %s "${LD_LIBRARY_PATH-unset}"'


def links_in(path):
    return {each.name: os.readlink(each) for each in Path(path).iterdir()}


def links_to(driver):
    stand_in = str(STAND_IN)
    return {"libcuda.so": stand_in, "libcuda.so.1": stand_in, "libtenure_driver.so": str(driver)}


@pytest.fixture
def make(tmp_path):
    """With a package of its own, which is the last place to be tried."""
    (tmp_path / "package").mkdir()

    def make(driver="/driver", package="package", **variables):
        stand_in = str(tmp_path / package / "stand_in.so")
        return Path(folder.make(stand_in, driver, {k: str(v) for k, v in variables.items()}))

    return make


@pytest.mark.parametrize("path", [None, "", "/a b::/c"])
def test_the_folder_comes_before_the_users_path(path):
    first, *rest = tenure("run", *SHOW_PATH, LD_LIBRARY_PATH=path).stdout.split(":")
    assert (links_in(first), rest) == (links_to(CPU_DRIVER), path.split(":") if path else [])


def test_the_driver_is_the_loaders_and_its_links_are_not_resolved(installed, tmp_path):
    variables = installed(CPU_DRIVER)
    found = Path(variables["LD_LIBRARY_PATH"], "libcuda.so.1")
    variables["LD_LIBRARY_PATH"] = f"{tmp_path}/missing;{found.parent}:{tmp_path}"
    (tmp_path / "libcuda.so.1").symlink_to(CPU_DRIVER)
    shown = tenure("run", "--limit", "1GiB", *SHOW_PATH, **variables).stdout
    assert links_in(shown.split(":")[0]) == links_to(found)


@pytest.mark.parametrize("entry", [".", ":"])
def test_a_driver_in_the_current_folder_is_linked_by_its_whole_path(installed, monkeypatch, entry):
    variables = installed(CPU_DRIVER)
    monkeypatch.chdir(variables["LD_LIBRARY_PATH"])
    shown = tenure("run", "--limit", "1GiB", *SHOW_PATH, **variables | {"LD_LIBRARY_PATH": entry})
    assert Path(shown.stdout.split(":")[0], "libtenure_driver.so").samefile(CPU_DRIVER)


def test_an_inner_run_replaces_the_folder_and_off_removes_it(installed):
    variables = installed(CPU_DRIVER) | {"TENURE_DRIVER": "cpu"}
    own = variables["LD_LIBRARY_PATH"]

    def path_within(*changes):
        return tenure("run", "env", *changes, TENURE, "run", *SHOW_PATH, **variables).stdout

    first, rest = path_within("TENURE_DRIVER=cuda", "TENURE_INTERCEPT=on").split(":")
    assert (links_in(first), rest) == (links_to(f"{own}/libcuda.so.1"), own)
    assert path_within("TENURE_INTERCEPT= Off") == own
    variables["LD_LIBRARY_PATH"] = None
    assert path_within("TENURE_INTERCEPT=off") == "unset"


@pytest.mark.parametrize(
    ("options", "cause"), [([], "is a stub"), (["-DOLD"], "older than CUDA 12")]
)
def test_a_stub_or_an_old_driver_gets_none(installed, tmp_path, options, cause):
    variables = installed(compile_library(PROGRAMS / "stub.c", tmp_path, *options))
    variables["TENURE_INTERCEPT"] = "on"
    assert tenure("run", *SHOW_PATH, **variables).stdout == variables["LD_LIBRARY_PATH"]
    assert re.search(f"^Stand-in: not used, .*{cause}", tenure("info", **variables).stdout, re.M)


def test_with_no_driver_there_is_no_folder(private):
    loading = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
    variables = environment(LD_LIBRARY_PATH=None)
    if subprocess.run(loading, env=variables, capture_output=True).returncode == 0:
        pytest.skip("this machine has a driver")
    variables = {"TENURE_DRIVER": None, "LD_LIBRARY_PATH": None, "XDG_RUNTIME_DIR": str(private)}
    ended = tenure("run", "--limit", "1GiB", *SHOW_PATH, **variables)
    assert (ended.stdout, "--limit will not cover" in ended.stderr) == ("unset", True)
    shown = tenure("info", TENURE_INTERCEPT="on", **variables).stdout
    assert "Stand-in: not used, since the loader finds no libcuda.so.1\n" in shown
    assert list(private.iterdir()) == []


def test_info_says_whether_and_why(installed):
    assert "Stand-in: used, from /" in tenure("info").stdout
    off = tenure("info", TENURE_INTERCEPT="off").stdout
    assert "Stand-in: not used, since TENURE_INTERCEPT is off\n" in off
    assert "Stand-in: used, from /" in tenure("info", **installed(CPU_DRIVER)).stdout


def test_a_bad_mode_stops_the_command_before_the_program():
    ended = tenure("run", "echo", "started", TENURE_INTERCEPT="yes")
    assert (ended.returncode, ended.stdout) == (2, "")
    assert ended.stderr == 'tenure: TENURE_INTERCEPT is "yes", but must be one of on|off\n'


def test_the_sessions_folder_comes_first_and_then_the_cache(make, private):
    (private / "run").mkdir(0o700)
    places = {"XDG_RUNTIME_DIR": private / "run", "XDG_CACHE_HOME": private / "a cache"}
    assert make(**places).parent == private / "run" / "tenure"
    places["XDG_RUNTIME_DIR"] = private / "ended"
    assert make(**places).parent == private / "a cache" / "tenure"
    assert make(HOME=private).parent == private / ".cache" / "tenure"
    assert not (private / "ended").exists()


def test_each_pair_of_libraries_has_a_folder_of_its_own(make, private):
    pairs = [("/driver", "package"), ("/other", "package"), ("/driver", "other")]
    assert len({make(*pair, HOME=private) for pair in pairs * 2}) == 3


def test_starts_at_the_same_moment_each_find_it_whole(make, private):
    with ThreadPoolExecutor(8) as pool:
        seen = pool.map(lambda n: len(links_in(make(f"/{n // 8}", HOME=private))), range(160))
        assert set(seen) == {3}


def test_a_link_that_was_cleaned_away_returns_and_a_wrong_one_is_not_used(make, private):
    first = make(HOME=private)
    (first / "libcuda.so").unlink()
    assert (make(HOME=private), len(links_in(first))) == (first, 3)
    (first / "libtenure_driver.so").unlink()
    (first / "libtenure_driver.so").symlink_to("/elsewhere")
    assert links_in(make(HOME=private))["libtenure_driver.so"] == "/driver"


@pytest.mark.parametrize("mode", [0o1777, 0o770])
def test_nothing_is_made_beneath_a_folder_that_others_can_write_to(make, private, mode):
    (private / "shared" / "mine").mkdir(0o700, parents=True)
    (private / "shared").chmod(mode)
    (private / "link").symlink_to("shared/mine")
    assert make(XDG_RUNTIME_DIR=private / "link", HOME=private).is_relative_to(private / ".cache")
    assert list((private / "link").iterdir()) == []


@pytest.mark.parametrize("name", ["a:b", "a;b", "$LIB"])
def test_a_path_that_the_loader_would_split_or_expand_is_passed_over(make, private, name):
    assert make(HOME=private / name).parent.name == "package"
    assert make(package=name, HOME=private).is_relative_to(private / ".cache")


def test_with_a_read_only_home_it_is_in_the_package_or_each_cause_is_given(make):
    assert make(HOME="/proc").parent.name == "package"
    with pytest.raises(StandInError, match=r"/proc/\.cache/tenure: .*/proc/lib: .*XDG_CACHE_HOME"):
        make(HOME="/proc", package="/proc/lib")
