"""The page of `tenure report --html`: one file that holds its data, its style and its script."""

import base64
import hashlib
import json
from importlib import resources
from string import Template
from typing import Any

# Leaves room for the page itself under 5 MB.
_MOST_DATA_BYTES = 4_900_000
# Texts are cut to the first of these lengths at which the data fits.
_TEXT_LENGTHS = (1024, 256, 128, 64, 32, 16, 8)
_MOST_ROWS = 500
_MOST_NOTES = 50
_TABLES = ("leaks", "growing", "misuses", "failures")


def render(data: dict[str, Any]) -> str:
    """Returns the page for a report's data. It is ASCII, so any encoding can write it."""
    template, style, script = (
        resources.files(__name__).joinpath(name).read_text(encoding="ascii")
        for name in ("page.html", "page.css", "page.js")
    )
    return Template(template).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=_pack(data),
    )


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _pack(data: dict[str, Any]) -> str:
    """A JSON pair. Each string under "report" in the first is an index into the second."""
    texts: dict[str, int] = {}
    report = {name: {"rows": data[name][:_MOST_ROWS], "count": len(data[name])} for name in _TABLES}
    heaps = [_compact_heap(heap) for heap in data["heaps"]]
    notes = data["notes"][:_MOST_NOTES]
    if left_out := len(data["notes"]) - len(notes):
        notes.append(f"Notes left out: {left_out:,}.")
    packed = _json(
        {
            "title": _legible(data["title"], _TEXT_LENGTHS[0]),
            "notes": [_legible(note, _TEXT_LENGTHS[0]) for note in notes],
            "report": _intern({"heaps": heaps, **report}, texts),
        }
    )
    for length in _TEXT_LENGTHS:
        packed_texts = _json([_legible(text, length) for text in texts])
        if len(packed) + len(packed_texts) <= _MOST_DATA_BYTES:
            break
    return f"[{packed},{packed_texts}]"


def _json(value: Any) -> str:
    # Without a "<", no text can end the script element or open a comment in it.
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _compact_heap(heap: dict[str, Any]) -> dict[str, Any]:
    """Turns the records that come in thousands into lists, which do not repeat their keys."""
    return {
        **heap,
        "flame": heap["flame"] and _compact_frames(heap["flame"], 0),
        "labels": [[label["library"], label["place"]] for label in heap["labels"]],
    }


def _compact_frames(node: dict[str, Any], depth: int) -> list[list[Any]]:
    frames = [[depth, node["name"], node["place"], int(node["library"]), node["bytes"]]]
    for child in node["children"]:
        frames += _compact_frames(child, depth + 1)
    return frames


def _intern(value: Any, texts: dict[str, int]) -> Any:
    if isinstance(value, str):
        return str(texts.setdefault(value, len(texts)))
    if isinstance(value, dict):
        return {key: _intern(item, texts) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) is int else _intern(item, texts) for item in value]
    return value


def _legible(text: str, length: int) -> str:
    """Cuts from the middle, since a path ends in its file and line, and spells out what would be
    invisible or would reorder the text around it."""
    if len(text) > length:
        text = text[: length // 4] + "..." + text[3 - length * 3 // 4 :]
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
