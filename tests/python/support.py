"""What the tests share: sample logs, and a way to run the command on the CPU driver."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tenure import _core

ROOT = Path(__file__).parents[2]
DATA = Path(__file__).with_name("data")
PROGRAMS = Path(__file__).with_name("programs")
PACKAGE = Path(_core.__file__).parent
LIBRARY = PACKAGE / "lib" / "libtenure.so.0"
CPU_DRIVER = PACKAGE / "lib" / "libtenure_cpu_driver.so"
STAND_IN = PACKAGE / "lib" / "libtenure_stand_in.so"
TENURE = Path(sys.executable).with_name("tenure")

# name: (events, peak live bytes)
TRACES = {
    "cupy-analytics.csv.gz": (5_732, 4_903_952_248),
    "gnn-train.csv.gz": (17_114, 6_661_946_536),
}
HEADER = "Thread,Time,Action,Pointer,Size,Stream"
# Hides the GPUs of a machine that has some.
NO_GPU = {"TENURE_DRIVER": None, "CUDA_VISIBLE_DEVICES": ""}
# Only there to end a test that hangs.
PATIENCE = 120


def row(action, pointer, size, stream="0x0", thread=1):
    return f"{thread},00:00:00.000000,{action},{pointer},{size},{stream}"


def log_text(*rows):
    return "".join(f"{line}\n" for line in (HEADER, *rows))


def environment(**changes):
    """The CPU driver and default options, then the changes. None removes a variable."""
    variables = {name: value for name, value in os.environ.items() if "TENURE_" not in name}
    variables |= {"TENURE_DRIVER": "cpu", "PYTHONUNBUFFERED": None, **changes}
    return {name: value for name, value in variables.items() if value is not None}


def tenure(*arguments, stdin="", **variables):
    result = subprocess.run(
        [TENURE, *arguments],
        input=stdin,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert "Traceback" not in result.stderr
    return result


def recorded(folder, *arguments, variables=None):
    """Runs a program under `tenure run -o`. Returns how that ended, and the report's JSON."""
    command = [sys.executable, "-m", "tenure"]
    options = {"env": variables, "capture_output": True, "text": True, "timeout": PATIENCE}
    ended = subprocess.run([*command, "run", "-o", folder / "trace", *arguments], **options)
    assert ended.returncode <= 0, ended.stderr
    report = subprocess.run([*command, "report", "--json", folder / "trace"], check=True, **options)
    return ended, json.loads(report.stdout)


def line_of(source, comment):
    endings = f"# {comment}", f"/* {comment} */"
    (number,) = (
        n for n, line in enumerate(source.read_text().splitlines(), 1) if line.endswith(endings)
    )
    return number


def compile_c(source, folder, *options):
    program = folder / source.stem
    command = [*shlex.split(os.getenv("CC", "cc")), "-g", f"-I{ROOT / 'include'}", *options, source]
    link = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", "-ldl"]
    subprocess.run([*command, *link, "-o", program], check=True, timeout=PATIENCE)
    return program


def compile_library(source, folder, *options, name="libcuda.so.1"):
    command = [*shlex.split(os.getenv("CC", "cc")), "-shared", "-fPIC", f"-Wl,-soname,{name}"]
    subprocess.run([*command, *options, source, "-o", folder / name], check=True)
    return folder / name
