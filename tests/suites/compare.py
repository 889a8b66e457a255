"""Runs another project's pytest suite on its own allocator and on Tenure, and lists what was lost.

    python tests/suites/compare.py -n 12 --pyargs numba.cuda.tests.cudadrv
    python tests/suites/compare.py PYCUDA_SOURCE/test/test_gpuarray.py

The arguments go to pytest. It fails if a test that passed on stock fails, or is missing, on Tenure.
Tenure runs first, and stock then runs only the tests that have not passed.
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


def outcomes(prefix, variables, left_out):
    """Each test's outcome and message. The run is outside this project, and its pytest settings."""
    arguments = [
        str(Path(each).resolve()) if os.path.exists(each) else each for each in sys.argv[1:]
    ]
    path = [str(Path(__file__).resolve().parent), *filter(None, [os.getenv("PYTHONPATH")])]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "passed.txt").write_text("\n".join(left_out))
        options = ["-q", "-p", "compare_plugin", "-p", "no:cacheprovider", "--junitxml=report.xml"]
        options += ["-c", os.devnull, "--rootdir", folder, "-p", "no:benchmark"]
        options += ["--tb=short", "-o", "consider_namespace_packages=true"]
        ended = subprocess.run(
            [*prefix, sys.executable, "-m", "pytest", *options, *arguments],
            cwd=folder,
            env={**os.environ, **variables, "PYTHONPATH": os.pathsep.join(path)},
            stdout=subprocess.PIPE,
            text=True,
        )
        last_line = ended.stdout.strip().rpartition("\n")[2]
        print("Tenure:" if prefix else "stock: ", last_line, flush=True)
        found = {}
        report = Path(folder, "report.xml")
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            given = case.find("properties/property[@name='compared']")
            if given is None:
                text = "".join(case.itertext())
                if "crashed while running" not in text:
                    sys.exit(f"{case.get('name')} cannot be collected: {text}")
                print(text)  # it has no name here, so it counts as missing
                continue
            name = given.get("value")
            ends = [each for each in case if each.tag in ("failure", "error", "skipped")]
            if ends:
                found[name] = ends[0].tag, (ends[0].text or ends[0].get("message", ""))[-1500:]
            found.setdefault(name, ("passed", ""))
        return found


def passing(found):
    return [name for name, (outcome, _) in found.items() if outcome == "passed"]


def main():
    ours = outcomes([sys.executable, "-m", "tenure", "run"], ON_TENURE, [])
    passed = passing(ours)
    stock = outcomes([], {}, passed)
    for name in (name for name, (outcome, _) in stock.items() if outcome in ("failure", "error")):
        print(f"fails on stock too: {name}")
    changed = {name: ours.get(name, ("missing", "")) for name in passing(stock)}
    for name, (outcome, message) in changed.items():
        print(f"{outcome}: {name}\n{textwrap.indent(message, '    ')}")
    skipped = sum(outcome == "skipped" for outcome, _ in changed.values())
    lost = len(changed) - skipped
    print(f"{len(passed)} pass on Tenure; of stock's others, {lost} lost and {skipped} skipped")
    return 1 if lost or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
