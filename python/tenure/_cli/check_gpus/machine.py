"""What the checks share: the driver's own calls, as a program would make them, and test data."""

import ctypes
import itertools
import os

import numpy as np
import numpy.typing as npt

from tenure import _core
from tenure._cli.check_gpus import last_words, start_check

Words = npt.NDArray[np.uint32]

# More than the smallest page.
BYTES = 3 << 20
COUNT = BYTES // 4

_THREADS = 256
_NON_BLOCKING = 1
_ALREADY_ENABLED = 704
_REFUSALS = (217, 711)  # no path, and too many peers

_FILL = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry fill(.param .u64 block, .param .u32 value) {
    .reg .u32 %group, %width, %index, %word;
    .reg .u64 %start, %place;
    ld.param.u64 %start, [block];
    ld.param.u32 %word, [value];
    mov.u32 %group, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %index, %tid.x;
    mad.lo.u32 %index, %group, %width, %index;
    mad.wide.u32 %place, %index, 4, %start;
    st.u32 [%place], %word;
    ret;
}
"""


class CheckError(Exception):
    """The check has found something wrong."""


class SkipError(Exception):
    """The check cannot run on this machine."""


def pattern(seed: int) -> Words:
    """No two words are alike, so that bytes in the wrong place are found too."""
    return np.arange(seed, seed + COUNT, dtype=np.uint32)


def expect(seen: Words, expected: Words | int, what: str) -> None:
    if wrong := np.count_nonzero(seen != expected):
        raise CheckError(f"{what} left {wrong:,} of {seen.size:,} words wrong")


def is_simulated() -> bool:
    return hasattr(ctypes.CDLL(_core.driver_info()["library"]), "tenure_cpu_calls")


def run_with_devices_reversed(name: str, *arguments: str) -> str:
    """Runs another check in a process whose first GPU is this one's last."""
    every = ",".join(map(str, range(_core.driver_info()["device_count"])))
    visible = (os.getenv("CUDA_VISIBLE_DEVICES") or every).split(",")[: every.count(",") + 1]
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(reversed(visible))}
    ended = start_check(name, list(arguments), variables)
    if ended.returncode:
        raise CheckError(f"in the receiver, {last_words(ended)}")
    return last_words(ended)


class Machine:
    """The primary context of every device."""

    def __init__(self, library: str | None = None) -> None:
        self._library = ctypes.CDLL(library or _core.driver_info()["library"])
        self.call("cuInit", 0)
        self.devices = range(_core.driver_info()["device_count"])
        self.pairs = list(itertools.permutations(self.devices, 2))
        self._contexts = [self.make("cuDevicePrimaryCtxRetain", each) for each in self.devices]

    def _try(self, name: str, *arguments: int) -> int:
        return int(getattr(self._library, name)(*map(ctypes.c_uint64, arguments)))

    def call(self, name: str, *arguments: int) -> None:
        """Every argument is a number or an address."""
        if result := self._try(name, *arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(result, ctypes.byref(text))
            raise CheckError(f"{name} failed with {text.value.decode() if text.value else result}")

    def make(self, name: str, *arguments: int) -> int:
        """For a call that returns something through its first argument."""
        made = ctypes.c_uint64()
        self.call(name, ctypes.addressof(made), *arguments)
        return made.value

    def enter(self, device: int) -> None:
        self.call("cuCtxSetCurrent", self._contexts[device])

    def accepts_peer(self, holder: int, user: int) -> bool:
        """Asks by enabling the driver's own peer access, which does not reach Tenure's pages."""
        self.enter(user)
        result = self._try("cuCtxEnablePeerAccess", self._contexts[holder], 0)
        if result not in (0, _ALREADY_ENABLED, *_REFUSALS):
            raise CheckError(f"cuCtxEnablePeerAccess failed with {result}")
        return result not in _REFUSALS

    def write(self, device: int, address: int, words: Words) -> None:
        self.enter(device)
        self.call("cuMemcpyHtoD_v2", address, words.ctypes.data, BYTES)
        self.call("cuCtxSynchronize")

    def read(self, device: int, address: int) -> Words:
        words = np.empty(COUNT, np.uint32)
        self.enter(device)
        self.call("cuMemcpyDtoH_v2", words.ctypes.data, address, BYTES)
        return words

    def copy_by_graph(self, target: int, source: int) -> None:
        """Captures the copy in the current context, and runs the graph."""
        stream, graph = self.make("cuStreamCreate", _NON_BLOCKING), ctypes.c_uint64()
        self.call("cuStreamBeginCapture_v2", stream, 0)
        self.call("cuMemcpyAsync", target, source, BYTES, stream)
        self.call("cuStreamEndCapture", stream, ctypes.addressof(graph))
        executable = self.make("cuGraphInstantiateWithFlags", graph.value, 0)
        self.call("cuGraphLaunch", executable, stream)
        self.call("cuStreamSynchronize", stream)
        self.call("cuGraphExecDestroy", executable)
        self.call("cuGraphDestroy", graph.value)
        self.call("cuStreamDestroy_v2", stream)

    def fill_by_kernel(self, device: int, address: int, value: int) -> None:
        self.enter(device)
        if is_simulated():  # where memsets stand in for kernels
            self.call("cuMemsetD32Async", address, value, COUNT, 0)
        else:
            code, name = map(ctypes.create_string_buffer, (_FILL, b"fill"))
            module = self.make("cuModuleLoadData", ctypes.addressof(code))
            kernel = self.make("cuModuleGetFunction", module, ctypes.addressof(name))
            values = ctypes.c_uint64(address), ctypes.c_uint32(value)
            places = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
            shape = COUNT // _THREADS, 1, 1, _THREADS, 1, 1
            self.call("cuLaunchKernel", kernel, *shape, 0, 0, ctypes.addressof(places), 0)
        self.call("cuCtxSynchronize")
