"""`tenure metrics`: gives Prometheus a fresh survey of this user's processes at each scrape."""

import errno
import ipaddress
import os
import threading
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tenure._cli.output import CommandError
from tenure._cli.processes import Answer
from tenure._cli.survey import STATES, Surveyor, cards_of, state_of

# Each of these tables gives the help for some keys of a survey, which also name the metrics.
_LIBRARY = {
    "live_bytes": "Bytes in use, as asked for",
    "cached_bytes": "Idle bytes that are kept for reuse",
    "waiting_bytes": "Freed bytes that are held for other streams, a graph or a deleter",
}
_MEMORY = _LIBRARY | {
    "reserved_bytes": "Bytes taken from the driver or the system, even if a pause has moved them",
    "peak_live_bytes": "The most bytes that were in use at once",
    "peak_reserved_bytes": "The most bytes that were reserved at once",
    "live_blocks": "Blocks in use",
    "spilled_bytes": "Reserved bytes that are spilled to the host",
}
_COUNTERS = {
    "allocations": "Allocations since the process began",
    "spill_moved_bytes": "Bytes that spilling has moved between the card and the host",
    "spill_nanoseconds": "An estimate of the time that spilling has cost",
}
_SHARE = {
    "held_bytes": "Bytes that the process has on the card now",
    "saved_bytes": "Bytes that a pause has moved to the host",
    "discarded_bytes": "Bytes that a pause has given up without a copy",
    "lodged_bytes": "Bytes of freed blocks that were lent, and are kept on the host",
}
_CARD = {
    "total_bytes": "The card's memory",
    "tenure_bytes": "Bytes that this user's Tenure processes have on the card",
    "rest_bytes": "Bytes that are in use outside those: contexts, code and other processes",
    "free_bytes": "Bytes that nobody uses",
}
_NEXT_STEPS = {
    errno.EADDRINUSE: "; choose another with --port",
    errno.EACCES: "; choose a --port from 1024 up",
    errno.EADDRNOTAVAIL: "; --address must be one of this machine's",
}


def serve(address: str, port: int) -> None:
    """Until a signal ends it."""
    try:
        ip = ipaddress.ip_address("127.0.0.1" if address == "localhost" else address)
    except ValueError:
        message = f"--address: {address!r} is no IP address, such as 127.0.0.1, ::1 or 0.0.0.0"
        raise CommandError(message, 2) from None
    host = f"[{ip}]" if ip.version == 6 else str(ip)

    registry = CollectorRegistry(auto_describe=True)
    registry.register(_Collector())
    try:
        server, thread = start_http_server(port, str(ip), registry)
    except OSError as error:
        next_step = _NEXT_STEPS.get(error.errno or 0, "")
        raise CommandError(f"cannot listen on {host}:{port}: {error.strerror}{next_step}") from None
    print(f"serving http://{host}:{server.server_port}/metrics", flush=True)
    thread.join()


class _Collector(Collector):
    def __init__(self) -> None:
        self._surveyor = Surveyor()
        self._lock = threading.Lock()  # each request has a thread

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            processes = self._surveyor.survey()

        def rows(key: str) -> list[Answer]:
            return [row | {"pid": process["pid"]} for process in processes for row in process[key]]

        memory = rows("memory")
        libraries = [row | {"library": row["name"]} for row in rows("libraries")]
        states = [row for process in processes for row in _state_rows(process)]
        labels = ["pid", "kind", "device"]
        help = {"state": "One for the state that the process is in, and zero for the others"}
        yield from _families("tenure_process", help, states, ["pid", "program", "state"], "is_so")
        yield from _families("tenure", _MEMORY | _COUNTERS, memory, labels)
        yield from _families("tenure_library", _LIBRARY, libraries, [*labels, "library"])
        yield from _families("tenure", _SHARE, rows("cards"), ["pid", "device", "uuid"])
        yield from _families("tenure_card", _CARD, cards_of(processes), ["uuid"])


def _state_rows(process: Answer) -> Iterator[Answer]:
    """A program's arguments can hold secrets, so they are left out."""
    first_word = "".join(process["command"][:1]).partition(" ")[0]
    labels = {"pid": process["pid"], "program": os.path.basename(first_word)}
    for state in STATES:
        yield labels | {"state": state, "is_so": int(state == state_of(process))}


def _families(
    prefix: str, helps: dict[str, str], rows: list[Answer], labels: list[str], value: str = ""
) -> Iterator[Metric]:
    """One for each key of `helps`, with the rows' values for that key, or else for `value`.

    Rows with equal labels are added up, such as those of two owners with one name."""
    for key, help in helps.items():
        sums: Counter[tuple[str, ...]] = Counter()
        for row in rows:
            if row[value or key] is not None:
                sums[tuple(_label(row[name]) for name in labels)] += row[value or key]
        kind = CounterMetricFamily if key in _COUNTERS else GaugeMetricFamily
        family = kind(f"{prefix}_{key}", help, labels=labels)
        for values, total in sums.items():
            family.add_metric(values, total)
        yield family


def _label(value: object) -> str:
    """Memory that is on no device has -1 for one."""
    return "" if value in (None, -1) else str(value)
