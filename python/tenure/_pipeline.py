"""Streams arrays of any size through the device, a range of rows at a time."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np

from tenure import _core, _dlpack
from tenure._dlpack import CpuArray
from tenure._layout import Array, address_of, check_plain
from tenure._memory import Memory, check_size
from tenure._stream import AnyStream, handle_of
from tenure._view import View

# What was given and its array, by identity, so that an input can be an output too.
_Taken = dict[int, tuple[CpuArray, Array]]


@dataclasses.dataclass(kw_only=True)
class Chunk:
    """Rows `start` to `stop` of each array, on the device until the loop asks for the next."""

    index: int
    start: int
    stop: int
    inputs: tuple[View, ...]  # each with its halo before and after
    outputs: tuple[View, ...]
    stream: AnyStream


@dataclasses.dataclass
class _Entry:
    array: Array
    role: int
    halo: int = 0

    @property
    def row_bytes(self) -> int:
        return math.prod(self.array.shape[1:]) * self.array.itemsize


class _ChunkMemory(Memory):
    def admit(self, handle: int) -> None:
        if handle != self.stream_handle:
            raise BufferError(
                f"this library works on stream {handle:#x}, which the pipeline would not wait for; "
                "pass that stream to tenure.Pipeline()"
            )


class Pipeline:
    """An iterable of chunks, whose uploads and downloads overlap the kernels of the loop's body.

    Those kernels go on `stream`, or by default on the default stream.
    """

    def __init__(
        self,
        inputs: Sequence[CpuArray] = (),
        outputs: Sequence[CpuArray] = (),
        *,
        halo: int | Sequence[int] = 0,
        budget: int | None = None,
        chunk_rows: int | None = None,
        stream: AnyStream = None,
        progress: bool = False,
    ) -> None:
        self._entries, self._input_count, self._output_places = _gather(inputs, outputs, halo)
        self._stream = 0 if stream is None else stream
        self._rows = len(self._entries[0].array)
        self._finished_rows = 0
        self._progress = progress
        self._started = False
        self._chunk: Chunk | None = None
        self._core: _core.Pipeline | None = _core.Pipeline(
            [
                (address_of(each.array), len(each.array), each.row_bytes, each.halo, each.role)
                for each in self._entries
            ],
            _positive_or_none(budget, "the budget"),
            _positive_or_none(chunk_rows, "chunk_rows"),
            handle_of(self._stream),
            (self._entries, self._stream),
        )

    @property
    def finished_rows(self) -> int:
        """Once it has ended, however that was: the outputs are complete up to this row."""
        return self._finished_rows

    def __iter__(self) -> Iterator[Chunk]:
        if self._started or self._core is None:
            raise ValueError("a pipeline runs only once; make a new one")
        self._started = True
        return self._run()

    def close(self) -> None:
        """Waits for the work in flight, and frees the buffers once no view of them is left."""
        self._retire_chunk()
        if (core := self._core) is None:
            return
        try:
            core.finish()
        except _core.Error as error:
            if error.status != "TENURE_FORKED":
                raise
        finally:
            self._finished_rows = core.finished_rows
            self._core, self._entries = None, []
            del core  # a traceback would keep it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close_after(error)

    def _close_after(self, error: BaseException | None) -> None:
        if error is None or isinstance(error, GeneratorExit):
            unsent = self._chunk and self._chunk.outputs and self._chunk.stop == self._rows
            self.close()
            if unsent:
                warnings.warn(
                    "the loop ended in the last chunk, so the outputs end at row "
                    f"{self._finished_rows} of {self._rows}. With zip(), put the pipeline first",
                    RuntimeWarning,
                    stacklevel=3,
                )
            return
        with contextlib.suppress(_core.Error):
            self.close()
        note = f"The pipeline had finished {self._finished_rows} of {self._rows} rows."
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)

    def _run(self) -> Iterator[Chunk]:
        try:
            with _progress_bar(self._rows, self._progress) as show:
                while self._advance() and self._chunk:
                    show(self._chunk.start)
                    yield self._chunk
                self.close()
                show(self._finished_rows)
        except BaseException as error:
            self._close_after(error)
            raise

    def _advance(self) -> bool:
        self._retire_chunk()
        if self._core is None:
            return False
        index, start, rows, addresses = self._core.next()
        if not rows:
            return False
        views = [self._view(*each, rows) for each in zip(self._entries, addresses, strict=True)]
        self._chunk = Chunk(
            index=index,
            start=start,
            stop=start + rows,
            inputs=tuple(views[: self._input_count]),
            outputs=tuple(views[place] for place in self._output_places),
            stream=self._stream,
        )
        return True

    def _view(self, entry: _Entry, address: int, rows: int) -> View:
        rows += 2 * entry.halo
        block = _core.borrow(_core.DEVICE, address, rows * entry.row_bytes, self._core)
        shape = (rows, *entry.array.shape[1:])
        return View(_ChunkMemory(block, self._stream), 0, shape, entry.array.dtype)

    def _retire_chunk(self) -> None:
        """The loop's variable outlives the loop, and must not keep the buffers."""
        if self._chunk:
            self._chunk.inputs = self._chunk.outputs = ()
        self._chunk = None


def _positive_or_none(value: int | None, what: str) -> int:
    if value is not None and not check_size(value, what):
        raise ValueError(f"{what} cannot be 0; leave it out to have it chosen")
    return value or 0


def _checked(arrays: Sequence[CpuArray], what: str, taken: _Taken) -> list[Array]:
    if _dlpack.is_offered_by(arrays):
        raise TypeError(f"the {what}s are a list of arrays; put the one array in brackets")
    found = []
    for index, given in enumerate(arrays):
        name = f"{what} {index}"
        if not _dlpack.is_offered_by(given) or isinstance(given, np.ma.MaskedArray):
            raise TypeError(
                f"{name} must offer DLPack or be a plain NumPy array, not {type(given).__name__}"
            )
        if id(given) not in taken:
            taken[id(given)] = given, _dlpack.cpu_array(given, name)
        found.append(array := taken[id(given)][1])
        check_plain(array.dtype)
        if not array.ndim:
            raise ValueError(f"{name} has no rows; pass it to the kernel as a scalar")
        if not array.flags.c_contiguous:
            raise ValueError(f"{name} is not C-contiguous, so its rows do not follow one another")
        if what == "output" and not array.flags.writeable:
            raise ValueError(f"{name} is read-only")
    return found


def _gather(
    given_inputs: Sequence[CpuArray], given_outputs: Sequence[CpuArray], halo: int | Sequence[int]
) -> tuple[list[_Entry], int, list[int]]:
    """The inputs and then the other outputs; the number of inputs; and where each output is."""
    taken: _Taken = {}
    inputs = _checked(given_inputs, "input", taken)
    outputs = _checked(given_outputs, "output", taken)
    if not inputs and not outputs:
        raise ValueError("a pipeline needs an input or an output")
    if len({len(array) for array in inputs + outputs}) > 1:
        raise ValueError(
            f"all arrays must have the same number of rows, but the inputs have "
            f"{list(map(len, inputs))} and the outputs {list(map(len, outputs))}"
        )
    halos = list(halo) if isinstance(halo, Sequence) else [halo] * len(inputs)
    if len(halos) != len(inputs):
        raise ValueError(f"there are {len(halos)} halos for {len(inputs)} inputs")
    entries = [
        _Entry(array, _core.PIPELINE_INPUT, check_size(rows, "a halo"))
        for array, rows in zip(inputs, halos, strict=True)
    ]
    places = []
    for array in outputs:
        same = (i for i, each in enumerate(entries) if each.array is array)
        places.append(place := next(same, len(entries)))
        if place == len(entries):
            entries.append(_Entry(array, 0))
        entries[place].role |= _core.PIPELINE_OUTPUT
    return entries, len(inputs), places


@contextlib.contextmanager
def _progress_bar(rows: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    if not wanted:
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("rows", total=rows)
        yield lambda done: bar.update(task, completed=done)
