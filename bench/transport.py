"""Sends device blocks between two processes through UCX, on stock memory and on Tenure's.

It uses the tenure package that this Python finds. Each run checks the bytes that arrive."""

import argparse
import os
import statistics
import subprocess
import sys

import machine
import packages
import tenure
from packages import UnavailableError
from toolchain import Toolchain

_STARTS = 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-only", action="store_true", help="compile the program, and stop")
    arguments = parser.parse_args()
    toolchain = Toolchain()
    try:
        toolchain.build_transport()
        ucx = packages.locate("libucx-cu13", toolchain.packages) / "libucx/lib"
    except UnavailableError as error:
        print(error, file=sys.stderr)
        return 1
    if arguments.build_only:
        return 0
    if not machine.announce():
        return 1

    path = os.pathsep.join(filter(None, [str(ucx), os.environ.get("LD_LIBRARY_PATH")]))
    variables = os.environ | {"LD_LIBRARY_PATH": path, "UCX_TLS": "sm,cuda_copy,cuda_ipc"}
    variables["UCX_LOG_FILE"] = "stderr"
    program, library = str(toolchain.transport), str(tenure.get_library())
    run = [sys.executable, "-m", "tenure", "run"]
    ways = {
        "stock": [program],
        "`tenure_alloc`": [program, library],
        "`cuMemAlloc`, stand-in": [*run, program],
        "`tenure_alloc`, stand-in": [*run, program, library],
        "UCX loaded last": [program, library, "late"],
        "UCX loaded last, stand-in": [*run, program, library, "late"],
    }
    rates: dict[int, dict[str, list[float]]] = {}
    for _ in range(_STARTS):
        for way, command in ways.items():
            done = subprocess.run(
                command, env=variables, capture_output=True, text=True, check=False
            )
            if done.returncode:
                print(f"{way} failed:\n{done.stdout}{done.stderr}", file=sys.stderr)
                return 1
            for size, rate in map(str.split, done.stdout.splitlines()):
                rates.setdefault(int(size), {}).setdefault(way, []).append(float(rate))

    print("| GB/s |", " | ".join(ways), "|\n|", " --- |" * (len(ways) + 1))
    for nbytes, row in rates.items():
        medians = [statistics.median(each) for each in row.values()]
        cells = (f"{each:.4g} ({each / medians[0]:.0%})" for each in medians)
        print(f"| {nbytes >> 20} MiB |", " | ".join(cells), "|")
    return 0


if __name__ == "__main__":
    sys.exit(main())
