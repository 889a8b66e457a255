"""Includes run one way, down the layers of docs/architecture.md."""

import graphlib
import re

from support import ROOT

SOURCE = ROOT / "src"
TABLE = (ROOT / "docs" / "architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
LAYERS = re.findall(r"^\| `(\w+)` \|", TABLE, re.MULTILINE)


def includes(folder):
    """Each file's name, with each header that it includes."""
    for path in sorted(folder.rglob("*.[ch]*")):
        if path.suffix in (".c", ".h", ".cpp", ".hpp"):
            for header in re.findall(r'^\s*#\s*include ["<](.+)[">]', path.read_text(), re.M):
                yield str(path.relative_to(ROOT)), header


def layer_of(header):
    folder = re.sub(r"^(\.\./)*(src/)?", "", header).partition("/")[0]
    return folder if folder in LAYERS else None


def test_the_table_lists_every_folder():
    assert sorted(LAYERS) == sorted(path.name for path in SOURCE.iterdir() if path.is_dir())


def test_no_layer_includes_a_later_one():
    upward = [
        (file, header)
        for rank, layer in enumerate(LAYERS)
        for file, header in includes(SOURCE / layer)
        if layer_of(header) in LAYERS[rank + 1 :] or header.startswith(("..", "cpu_driver/"))
    ]
    assert upward == []


def test_the_pools_modules_include_each_other_in_no_cycle():
    order = graphlib.TopologicalSorter()
    for layer in LAYERS[LAYERS.index("outside") : LAYERS.index("observe") + 1]:
        for file, header in includes(SOURCE / layer):
            module, needed = file.removeprefix("src/")[:-2], header[:-2]
            if needed != module:
                order.add(module, needed)
    assert "pool/lane" in order.static_order()


def test_only_the_account_changes_its_counts():
    change = re.compile(
        r"(account->(counts\[|\w*peak_|heap_)|[.>]balance\b)[\w.\]]*( [-+]?= |\+\+|--)"
    )
    changers = [path.name for path in SOURCE.rglob("*.[ch]") if change.search(path.read_text())]
    assert changers == ["account.c"]


def test_the_rest_sees_only_the_public_headers():
    folders = ("cpu_driver", "examples", "python")
    found = [pair for folder in folders for pair in includes(ROOT / folder)]
    assert ("examples/quickstart.c", "tenure/tenure.h") in found
    assert [(file, header) for file, header in found if layer_of(header)] == []
