"""Runs another project's pytest suite on its own allocator and on Tenure, and lists what was lost.

    python tests/suites/compare.py -n 12 --pyargs numba.cuda.tests.cudadrv
    python tests/suites/compare.py PYCUDA_SOURCE/test/test_gpuarray.py

The arguments go to pytest. It fails if a test that passed on stock fails, or is missing, on Tenure.
"""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from xml.etree import ElementTree

# Numba's tests read this to skip those that look inside its own memory manager.
ON_TENURE = {"NUMBA_CUDA_MEMORY_MANAGER": "tenure.numba"}


def outcomes(prefix, variables):
    """Each test's outcome and message. The run is outside this project, and its pytest settings."""
    arguments = [
        str(Path(each).resolve()) if os.path.exists(each) else each for each in sys.argv[1:]
    ]
    path = [str(Path(__file__).resolve().parent), *filter(None, [os.getenv("PYTHONPATH")])]
    with tempfile.TemporaryDirectory() as folder:
        options = ["-q", "-p", "fixtures", "-p", "no:cacheprovider", "--junitxml=report.xml"]
        options += ["--tb=short"]
        options += ["-o", "consider_namespace_packages=true"]
        ended = subprocess.run(
            [*prefix, sys.executable, "-m", "pytest", *options, *arguments],
            cwd=folder,
            env={**os.environ, **variables, "PYTHONPATH": os.pathsep.join(path)},
            stdout=subprocess.PIPE,
            text=True,
        )
        print("Tenure:" if prefix else "stock: ", ended.stdout.strip().rpartition("\n")[2])
        found = {}
        report = Path(folder, "report.xml")
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            name = f"{case.get('classname')}::{case.get('name')}"
            ends = [each for each in case if each.tag in ("failure", "error", "skipped")]
            if ends:
                found[name] = ends[0].tag, (ends[0].text or ends[0].get("message", ""))[-1500:]
            found.setdefault(name, ("passed", ""))
        return found


def main():
    stock = outcomes([], {})
    ours = outcomes([sys.executable, "-m", "tenure", "run"], ON_TENURE)
    passed = [name for name, (outcome, _) in stock.items() if outcome == "passed"]
    after = {name: ours.get(name, ("missing", "")) for name in passed}
    changed = {name: each for name, each in after.items() if each[0] != "passed"}
    for name, (outcome, message) in changed.items():
        print(f"{outcome}: {name}\n{textwrap.indent(message, '    ')}")
    lost = sum(outcome != "skipped" for outcome, _ in changed.values())
    print(f"of {len(passed)} that pass on stock, {lost} lost and {len(changed) - lost} skipped")
    return 1 if lost or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
