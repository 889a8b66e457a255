"""What `tenure top` shows of a survey: cards, processes, libraries and lines, in that order."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from rich.text import Text

from tenure._cli import survey
from tenure._cli.output import format_bytes
from tenure._cli.processes import Answer
from tenure._cli.top.table import Column, lay_out
from tenure._trace.definitions import Place
from tenure._trace.text import NO_LIBRARY, nearby

_Row = dict[str, str]

_NOBODY = (
    "No process of yours has a GPU in use through Tenure.",
    "Start one with `tenure run`, or call tenure.install().",
)
_SIZES = {"live": "live_bytes", "idle": "cached_bytes", "waiting": "waiting_bytes"}
_PINNED = ("pinned", "registered")
_BAR_CELLS = 20
_STYLES = {
    ("state", survey.RUNNING): "green",
    ("state", survey.PAUSED): "cyan",
    ("state", survey.WAITS_FOR_ROOM): "yellow",
    ("state", survey.NOT_ANSWERING): "red",
}


def _number(heading: str, need: int) -> Column:
    return Column(heading, need, is_number=True)


_PID, _GPU = _number("PID", 9), _number("GPU", 4)
_HOLDINGS = _number("live", 8), _number("idle", 5), _number("waiting", 1), _number("pinned", 2)
_CARD_COLUMNS = (
    _number("GPU", 9),
    Column("card", 2, is_words=True),
    _number("total", 7),
    _number("Tenure", 8),
    _number("rest", 5),
    _number("free", 6),
    Column("use", 1),
)
_PROCESS_COLUMNS = (
    _PID,
    Column("state", 7),
    _GPU,
    *_HOLDINGS,
    _number("saved", 3),
    _number("spilled", 5),
    _number("moved", 2),
    _number("lost", 3),
    Column("command", 6, is_words=True),
)
_LIBRARY_COLUMNS = _PID, Column("library", 7, is_words=True), _GPU, *_HOLDINGS
_LINE_COLUMNS = (
    _PID,
    Column("heap", 3),
    _number("live", 8),
    _number("blocks", 1),
    Column("library", 4, is_words=True),
    Column("line", 7, is_words=True, keeps_end=True),
    Column("function", 2, is_words=True),
    Column("trace", 5, is_words=True),
)


def describe(processes: list[Answer], width: int | None, encoding: str) -> list[Text]:
    if not processes:
        return list(map(Text, _NOBODY))
    tables = {
        _CARD_COLUMNS: [_card_row(card, processes) for card in survey.cards_of(processes)],
        _PROCESS_COLUMNS: [row for each in processes for row in _process_rows(each)],
        _LIBRARY_COLUMNS: [row for each in processes for row in _library_rows(each)],
        _LINE_COLUMNS: [row for each in processes for row in _line_rows(each)],
    }
    lines = []
    for columns, rows in tables.items():
        if rows:
            lines += [Text(), *lay_out(columns, rows, width, encoding, _STYLES)]
    return lines[1:]


def _card_row(card: Answer, processes: list[Answer]) -> _Row:
    drivers = {it["driver"] for it in processes if card in it["cards"]}
    sizes = {name: card[f"{name.lower()}_bytes"] for name in ("total", "Tenure", "rest", "free")}
    ours, in_use = (
        min(round(_BAR_CELLS * size / card["total_bytes"]), _BAR_CELLS)
        for size in (sizes["Tenure"], sizes["Tenure"] + (sizes["rest"] or 0))
    )
    return {
        "GPU": str(card["number"]),
        "card": card["name"] or ("CPU driver" if drivers == {"cpu"} else card["uuid"]),
        "use": f"[{'#' * ours + '=' * (in_use - ours):{_BAR_CELLS}}]",
    } | {name: format_bytes(size) for name, size in sizes.items() if size is not None}


def _process_rows(process: Answer) -> list[_Row]:
    """One for each of its cards. What is the whole process's stands in the first."""
    rows = []
    for card in sorted(process["cards"], key=lambda card: card["number"]):
        sums = _sums(survey.rows_of(process["memory"], survey.ON_A_CARD, card["device"]))
        saved = {"saved": format_bytes(card["saved_bytes"])} if card["saved_bytes"] else {}
        rows.append(
            {"GPU": str(card["number"]), **_formatted(sums), **saved, **_spill(process, card)}
        )
    first, *others = rows or [{}]

    program, *arguments = process["command"] or [""]
    # A process that has given itself a title has that in the place of its program.
    name = program if " " in program else os.path.basename(program)
    first |= {"PID": _pid(process), "state": survey.state_of(process)}
    first["command"] = " ".join([name, *arguments])
    if process["state"]:
        pinned = (row["reserved_bytes"] for row in process["memory"] if row["kind"] in _PINNED)
        first["pinned"] = format_bytes(sum(pinned))
    return [first, *others]


def _spill(process: Answer, card: Answer) -> _Row:
    for row in survey.rows_of(process["memory"], ["device"], card["device"]):
        if row["peak_spilled_bytes"]:
            return {
                "spilled": format_bytes(row["spilled_bytes"]),
                "moved": format_bytes(row["spill_moved_bytes"]),
                "lost": f"{row['spill_nanoseconds'] / 1e9:.1f} s",
            }
    return {}


def _library_rows(process: Answer) -> Iterator[_Row]:
    named = [row for row in process["libraries"] if row["name"]]
    pinned: Counter[str] = Counter()
    for row in named:
        if row["kind"] in _PINNED:
            pinned[row["name"]] += _sums([row]).total()

    for card in sorted(process["cards"], key=lambda card: card["number"]):
        shares: dict[str, Counter[str]] = defaultdict(Counter)
        for row in survey.rows_of(named, survey.ON_A_CARD, card["device"]):
            shares[row["name"]] += _sums([row])
        whole = _sums(survey.rows_of(process["memory"], survey.ON_A_CARD, card["device"]))
        ranked = sorted(shares.items(), key=lambda share: -share[1].total())
        if ranked and (left := whole - sum(shares.values(), Counter())):
            ranked.append((NO_LIBRARY, left))
        for name, sums in ranked:
            cells = {"PID": _pid(process), "library": name, "GPU": str(card["number"])}
            if name in pinned:
                cells["pinned"] = format_bytes(pinned.pop(name))
            yield cells | _formatted(sums)
    for name, size in pinned.items():
        yield {"PID": _pid(process), "library": name, "pinned": format_bytes(size)}


def _line_rows(process: Answer) -> Iterator[_Row]:
    if process["lines_note"]:
        yield {"PID": _pid(process), "trace": process["lines_note"]}
    for line in process["lines"]:
        place = Place(**line["at"]) if line["at"] else Place("no line", 0, "")
        yield {
            "PID": _pid(process),
            "heap": line["heap"],
            "live": format_bytes(line["bytes"]),
            "blocks": f"{line['blocks']:,}",
            "library": line["library"],
            "line": nearby(place),
            "function": place.function,
        }


def _pid(process: Answer) -> str:
    return str(process["pid"] or "?")


def _sums(rows: Iterable[Answer]) -> Counter[str]:
    return sum(
        (Counter({name: row[key] for name, key in _SIZES.items()}) for row in rows), Counter()
    )


def _formatted(sums: Counter[str]) -> _Row:
    return {name: format_bytes(sums[name]) for name in _SIZES}
