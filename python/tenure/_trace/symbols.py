"""Looks up the machine addresses that a process did not live to look up itself."""

import os
import re
import subprocess

from tenure._trace.file import decode

_SOURCE_LINE = re.compile(r"(.*):(\d+)(?: \(discriminator \d+\))?")


def look_up(
    binary: bytes, stamp: bytes, addresses: list[int], seconds: float
) -> list[tuple[str, int, str]]:
    """Each address's file, line and function. Nothing, if the binary is gone or has changed, or
    if the time runs out."""
    if seconds <= 0:
        return []
    try:
        status = os.stat(binary)
        if not os.path.isfile(binary) or stamp != b"%d:%d" % (status.st_size, status.st_mtime):
            return []
        output = subprocess.run(
            [b"addr2line", b"--functions", b"--demangle", b"--exe=" + binary],
            input=b"".join(b"%#x\n" % address for address in addresses),
            # Some builds would otherwise ask a server for debug information.
            env={**os.environ, "DEBUGINFOD_URLS": ""},
            capture_output=True,
            timeout=seconds,
            check=True,
        ).stdout
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    lines = [decode(line) for line in output.splitlines()]
    if len(lines) != 2 * len(addresses):
        return []
    return list(map(_parse, lines[::2], lines[1::2]))


def _parse(function: str, source: str) -> tuple[str, int, str]:
    name = "" if function == "??" else function
    found = _SOURCE_LINE.fullmatch(source)
    return (found[1], int(found[2]), name) if found else ("", 0, name)
