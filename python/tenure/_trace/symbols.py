"""Looks up the machine addresses that a process did not live to look up itself."""

import os
import re
import subprocess
from typing import NamedTuple

from tenure._trace.file import decode

_SOURCE_LINE = re.compile(r"(.*):(\d+)(?: \(discriminator \d+\))?")
# addr2line repeats each address on a line of its own, before its answers.
_ADDRESS_LINE = re.compile(rb"^0x[0-9a-f]+\n", re.MULTILINE)
# nvcc links the runtime into the program. Its functions have these names, and no lines.
_RUNTIME_FUNCTION = re.compile(r"libcudart_static_|__cudart|(__)?cuda[A-Z]")
# Headers whose code is compiled into the program, such as Thrust and the cudaMalloc template.
_LIBRARY_SOURCE = re.compile(
    r"^/(lib/|lib64/|usr/lib|usr/include/|usr/local/cuda|usr/local/lib)"
    r"|/(site|dist)-packages/|/include/(cuda_runtime\.h$|(cccl|thrust|cub)/)"
)


class Symbol(NamedTuple):
    file: str
    line: int  # zero where it is not known
    function: str

    @property
    def in_library(self) -> bool:
        if self.line:
            return bool(_LIBRARY_SOURCE.search(self.file))
        return bool(_RUNTIME_FUNCTION.match(self.function))


def look_up(binary: bytes, stamp: bytes, addresses: list[int], seconds: float) -> list[Symbol]:
    """One for each address. None at all, if the binary is gone or has changed, or if the time runs
    out."""
    if seconds <= 0:
        return []
    try:
        status = os.stat(binary)
        if not os.path.isfile(binary) or stamp != b"%d:%d" % (status.st_size, status.st_mtime):
            return []
        output = subprocess.run(
            ["addr2line", "--addresses", "--functions", "--inlines", "--demangle", "-e", binary],
            input=b"".join(b"%#x\n" % address for address in addresses),
            # Some builds would otherwise ask a server for debug information.
            env={**os.environ, "DEBUGINFOD_URLS": ""},
            capture_output=True,
            timeout=seconds,
            check=True,
        ).stdout
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    answers = _ADDRESS_LINE.split(output)[1:]
    return list(map(_users_symbol, answers)) if len(answers) == len(addresses) else []


def _users_symbol(answer: bytes) -> Symbol:
    """Of a function and those that it was inlined into, the first that is not a library's."""
    lines = [decode(line) for line in answer.splitlines()]
    symbols = list(map(_parse, lines[::2], lines[1::2])) or [Symbol("", 0, "")]
    return next((each for each in symbols if not each.in_library), symbols[-1])


def _parse(function: str, source: str) -> Symbol:
    name = "" if function == "??" else function
    found = _SOURCE_LINE.fullmatch(source)
    return Symbol(found[1], int(found[2]), name) if found else Symbol("", 0, name)
