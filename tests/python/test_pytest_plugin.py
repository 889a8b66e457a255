import re
import subprocess
import sys

import pytest
from support import PATIENCE, TENURE, environment

from tenure._pytest_plugin import _bytes

MARKED = """
import pytest, tenure
kept = []

@pytest.mark.tenure(limit="1MiB")
def test_clean():
    cycle = [tenure.Buffer(1 << 20)]
    cycle.append(cycle)
    assert tenure._install._watched

@pytest.mark.tenure
def test_leak():
    kept.append(tenure.Buffer(2048, "pinned"))

@pytest.mark.tenure(allow_leaks=True)
def test_allowed():
    kept.append(tenure.Buffer(2048))

@pytest.mark.tenure(limit="1kB", kind="host")
def test_limit():
    tenure.Buffer(1001, "host")

@pytest.mark.tenure
def test_own_failure():
    buffer = tenure.Buffer(8)
    raise KeyError("its own")

@pytest.mark.tenure(limit="plenty")
def test_bad_limit(): pass

@pytest.mark.tenure(leak=True)
def test_bad_name(): pass
"""
UNMARKED = """
import sys

def test_nothing_is_loaded():
    assert not {"numpy", "tenure._core", "tenure._install"} & set(sys.modules)
"""


def run_pytest(folder, source, *launcher):
    (folder / "test_it.py").write_text(source)
    options = ["-q", "-p", "no:hypothesispytest", "-p", "no:benchmark", "--tb=no"]
    return subprocess.run(
        [*launcher, sys.executable, "-m", "pytest", *options],
        cwd=folder,
        env=environment(COLUMNS="300"),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def test_the_marker_fails_leaks_and_peaks_over_the_limit(tmp_path):
    result = run_pytest(tmp_path, MARKED)
    failed = dict(re.findall(r"^FAILED test_it.py::test_(\w+) - (.*)", result.stdout, re.MULTILINE))
    assert "5 failed, 2 passed" in result.stdout, result.stdout + result.stderr
    assert "leaked 2.0 KiB of pinned memory" in failed["leak"]
    assert "(1,001 bytes), over its limit of 1kB" in failed["limit"]
    assert "its own" in failed["own_failure"]
    assert "'plenty' is not a size" in failed["bad_limit"]
    assert "'leak'" in failed["bad_name"]


@pytest.mark.parametrize("size", ["100", "100B", "3k", "1.5M", "1.5 MB", "2GiB", "2gb", "1T"])
def test_a_limit_is_read_as_options_are(size):
    program = "from tenure._pool import *; print(describe_option('host_limit')['number'])"
    variables = environment(TENURE_HOST_LIMIT=size)
    assert _bytes(size) == int(
        subprocess.check_output([sys.executable, "-c", program], env=variables)
    )


def test_without_the_marker_nothing_is_loaded(tmp_path):
    result = run_pytest(tmp_path, UNMARKED)
    assert result.returncode == 0, result.stdout + result.stderr


def test_pytest_has_no_warning_where_tenure_is_imported_first(tmp_path):
    # pytest does the same to a package that is installed from a wheel.
    source = """
import pytest
@pytest.mark.filterwarnings("error")
def test_it(): pytest.register_assert_rewrite("tenure")
"""
    result = run_pytest(tmp_path, source, TENURE, "run")
    assert result.returncode == 0, result.stdout + result.stderr
