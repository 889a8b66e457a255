"""Lists all that programs may rely on, a line for each thing. Run it to renew data/api.txt."""

import dataclasses
import re
import typing

import griffe
from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator
from support import ROOT, tenure

from tenure import _core
from tenure._cli.replay import _Result
from tenure._trace.findings import Report

HEADERS = ROOT / "include" / "tenure"
MODULES = ("", "clone", "cuda_core", "cupy", "dask", "heap", "numba", "pycuda")
STANDARD_TYPES = ("size_t", "int32_t", "int64_t", "uint32_t", "uint64_t")


def c_lines():
    kernels = (HEADERS / "device.h").read_text().partition("/* ---- The rest is not public")[0]
    text = re.sub(r"/\*.*?\*/|\\\n", "", (HEADERS / "tenure.h").read_text() + kernels, flags=re.S)
    for name, rest in re.findall(r"^#define (TENURE_\w+[A-Z])\b(\(.*?\)|.*)", text, re.M):
        if not name.endswith(("_H", "_VERSION")):
            yield f"#define {name}{rest}"
    text = re.sub(r"#ifdef .*?#endif", "", text, flags=re.S)
    text = re.sub(r"^#.*|TENURE_UNREAD_\(\d\)|TNR_INLINE", "", text, flags=re.M)
    prelude = "".join(f"typedef int {name};" for name in STANDARD_TYPES)
    show = CGenerator().visit
    for node in CParser().parse(prelude + text).ext[len(STANDARD_TYPES) :]:
        inner = node.type.type if isinstance(node.type, c_ast.TypeDecl) else node.type
        if isinstance(inner, c_ast.Enum):
            yield from (
                f"enum {inner.name}: {show(each).strip()[:-1]}" for each in inner.values.enumerators
            )
        elif isinstance(inner, c_ast.Struct) and inner.decls:
            # A field's number and type, with those of the fields before it, fix its offset.
            yield from (f"struct {inner.name} {n}: {show(f)}" for n, f in enumerate(inner.decls))
        else:
            yield show(node)


def python_lines():
    package = griffe.load("tenure", search_paths=[ROOT / "python"], allow_inspection=False)
    for name in MODULES:
        module = package[name] if name else package
        for export in module.exports:
            yield from describe(f"{module.path}.{export}", module[export])


def describe(path, thing):
    if thing.is_function:
        yield f"{path}()"
        # Python itself calls the other special methods.
        if path.endswith(("__init__", "__dlpack__")) or not path.endswith("__"):
            parameters = [each for each in thing.parameters if each.name not in ("self", "cls")]
            for number, each in enumerate(parameters):
                place = number if each.kind.value == "positional or keyword" else each.kind.value
                yield f"{path}({each.name}{f'={each.default}' if each.default else ''}): {place}"
    elif thing.is_class:
        yield f"class {path}"
        yield from (f"class {path}({base})" for base in thing.bases if "_core" not in str(base))
        for name, member in thing.members.items():
            if not name.startswith("_") or (name.endswith("__") and is_offered(path, name)):
                yield from describe(f"{path}.{name}", member)
    else:
        yield path


def is_offered(path, name):
    """Only Tenure makes the objects of some classes."""
    made_by_tenure = ("Chunk", "Clone", "DeviceAllocation", "Info", "Peak", "Pin", "Stats", "View")
    if name == "__init__":
        return not path.endswith(made_by_tenure)
    return name not in ("__del__", "__reduce__", "__repr__", "__slots__")


def command_lines():
    for command in re.findall(r"^    (\w+) ", tenure("--help").stdout, re.M):
        yield f"tenure {command}"
        options = tenure(command, "--help").stdout.partition("\noptions:")[2]
        for flag in re.findall(r"(?:^  |, )(--?[\w-]+)", options, re.M):
            yield f"tenure {command} {flag}"
    for option in map(_core.get_option, range(_core.option_count())):
        yield f"option {option['name']}, {option['variable']}"
    yield from json_keys("tenure report --json: ", Report)
    yield from json_keys("tenure replay --json: ", _Result)


def json_keys(path, annotation):
    if dataclasses.is_dataclass(annotation):
        for name, inner in typing.get_type_hints(annotation).items():
            yield f"{path}.{name}"
            yield from json_keys(f"{path}.{name}", inner)
    for inner in typing.get_args(annotation):
        yield from json_keys(path, inner)


def lines():
    return list(dict.fromkeys([*c_lines(), *python_lines(), *command_lines()]))


if __name__ == "__main__":
    print(*lines(), sep="\n")
