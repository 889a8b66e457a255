"""Runs clang-tidy, in parallel, once on each file in the compile databases of the given builds."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")
# Steps for each function. The analyzer's default of 225000 takes half of CI's time.
PRODUCT_BUDGET, TEST_BUDGET = 20000, 5000
TESTS = Path(__file__).resolve().parent.parent / "tests"


def is_clean(file: str, build: str) -> bool:
    # The databases hold GCC's options, some of which clang does not know.
    unknown_options = ("-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument")
    command = [CLANG_TIDY, "--quiet", "-p", build, file]
    steps = TEST_BUDGET if Path(file).resolve().is_relative_to(TESTS) else PRODUCT_BUDGET
    budget = ("-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={steps}")
    command += [f"--extra-arg={option}" for option in (*unknown_options, *budget)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main(builds: list[str]) -> int:
    build_by_file: dict[str, str] = {}
    for build in builds:
        for entry in json.loads(Path(build, "compile_commands.json").read_text()):
            build_by_file.setdefault(entry["file"], build)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(pool.map(is_clean, build_by_file, build_by_file.values()))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} files are clean")
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
