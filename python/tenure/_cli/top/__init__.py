"""`tenure top`: shows this user's processes and what they hold, once or live."""

import json
import os
import sys

from tenure._cli.survey import survey_once
from tenure._cli.top.lines import LineFinder

# How long a single view waits for traces to be read. A live one goes on without them.
_LINES_SECONDS = 2.0


def top(as_json: bool) -> None:
    # The views import rich and NumPy, which a script that polls the JSON need not wait for.
    if not as_json and os.isatty(1) and os.getenv("TERM") != "dumb":
        from tenure._cli.top.live import watch

        watch()
        return

    processes = survey_once()
    LineFinder().add_lines(processes, _LINES_SECONDS)
    if as_json:
        print(json.dumps(processes))
    else:
        from tenure._cli.top.view import describe

        for line in describe(processes, None, getattr(sys.stdout, "encoding", "ascii")):
            print(line.plain)
