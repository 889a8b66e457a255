"""Finds the lines that hold most in the processes that record, on a thread of its own.

A trace can take minutes to read, and its addresses seconds to look up. No view waits for that.
"""

import threading
import time
from typing import TYPE_CHECKING

from tenure._cli.processes import Answer

if TYPE_CHECKING:
    from tenure._cli.top.recording import Recording

_REST_SECONDS = 0.5


class LineFinder:
    def __init__(self) -> None:
        self._recordings: dict[int, Recording] = {}  # replaced whole, as the thread may be in it
        self._has_read_all = threading.Event()
        self._thread: threading.Thread | None = None

    def add_lines(self, processes: list[Answer], seconds: float) -> None:
        """Gives each process its `lines` and `lines_note`, as they are within so many seconds."""
        recorders = [each for each in processes if each["trace_file"] and each["pid"]]
        self._recordings = {each["pid"]: self._recording_of(each) for each in recorders}
        if recorders and not self._thread:
            self._thread = threading.Thread(target=self._read, daemon=True)
            self._thread.start()
        if recorders:
            self._has_read_all.wait(seconds)
        for process in processes:
            recording = self._recordings.get(process["pid"])
            process["lines"], process["lines_note"] = recording.result if recording else ([], "")

    def _recording_of(self, process: Answer) -> "Recording":
        # It imports NumPy.
        from tenure._cli.top.recording import Recording

        known = self._recordings.get(process["pid"])
        return known or Recording(process["pid"], process["trace_file"])

    def _read(self) -> None:
        while True:
            # Each gets its turn, so that a long trace does not hold up a short one.
            caught_up = [recording.advance() for recording in self._recordings.values()]
            if all(caught_up):
                self._has_read_all.set()
                time.sleep(_REST_SECONDS)
