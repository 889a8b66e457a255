"""`tenure check-gpus`: tries Tenure across this machine's GPUs, each check in its own process."""

import os
import subprocess
import sys

from tenure import _core, _stand_in
from tenure._cli.output import CommandError

SKIPPED = 77  # the status of a check's process that cannot run here
_PATIENCE_SECONDS = 600

# Each is a function of checks.py or libraries.py.
_CHECKS = {
    "copies": "tenure.copy between every two GPUs",
    "kernels": "kernels reach a peer's buffers",
    "library_copies": "plain copies of libraries' arrays",
    "stand_in": "plain copies through the stand-in",
    "imports": "a block received on another GPU",
    "cupy": "CuPy",
    "pytorch": "PyTorch",
    "nccl": "NCCL",
}


def check_gpus(nccl: str | None) -> int:
    driver = _core.driver_info()
    if (count := driver["device_count"]) < 2:
        raise CommandError(f"nothing was checked: it takes two GPUs, and there is {count}", 2)
    paths = sum(_core.device_info(each)["peers"].bit_count() for each in range(count))
    print(f"{count} GPUs on the {driver['name']} driver.", end=" ")
    print(f"{paths} of {count * (count - 1)} ordered pairs have a peer path.\n", flush=True)
    outcomes = []
    for name, title in _CHECKS.items():
        outcome, detail = _run(name, [nccl] if nccl and name == "nccl" else [])
        outcomes.append(outcome)
        print(f"{outcome:<9}{title}: {detail}", flush=True)
    counts = (f"{outcomes.count(each)} {each}" for each in ("passed", "failed", "skipped"))
    print(f"\n{', '.join(counts)}", flush=True)
    return int("failed" in outcomes)


def _run(name: str, arguments: list[str]) -> tuple[str, str]:
    """The outcome, and what the check has said of it."""
    variables = dict(os.environ)
    _stand_in.take_off_path(variables)
    variables[_stand_in.MODE_VARIABLE] = "on" if name == "stand_in" else "off"
    if name == "stand_in":
        try:
            _stand_in.put_on_path(variables)
        except (_stand_in.NoDriverError, _stand_in.StandInError, OSError) as error:
            return "skipped", str(error)
    try:
        ended = start_check(name, arguments, variables)
    except subprocess.TimeoutExpired:
        return "failed", f"it had not ended after {_PATIENCE_SECONDS} seconds"
    return {0: "passed", SKIPPED: "skipped"}.get(ended.returncode, "failed"), last_words(ended)


def start_check(
    name: str, arguments: list[str], variables: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    """Waits for it. A fault would stay with its process, and so spoils no other check."""
    return subprocess.run(
        [sys.executable, "-m", __name__, name, *arguments],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_PATIENCE_SECONDS,
    )


def last_words(ended: subprocess.CompletedProcess[str]) -> str:
    if ended.returncode < 0:
        return f"its process was killed by signal {-ended.returncode}"
    text = ended.stdout if ended.returncode in (0, SKIPPED) else ended.stderr
    return text.strip().rpartition("\n")[2] or f"its process ended with {ended.returncode}"
