from array import array
from collections.abc import Callable
from typing import Any, Self, TypedDict

DEVICE: int
HOST: int
PINNED: int
MANAGED: int
SHARED: int
REGISTERED: int
ON_DEVICE: int
CLASSIC: int
HUGE_PAGES: int
WRITE_COMBINED: int
STREAM_LEGACY: int
STREAM_PER_THREAD: int
STREAM_UNKNOWN: int
ALL_DEVICES: int
KERNEL: int
KERNEL_FREE: int
AS_TENANT: int
STRING: int
PIPELINE_INPUT: int
PIPELINE_OUTPUT: int

class Error(Exception):
    status: str
    _event: int | None

class OutOfMemoryError(MemoryError, Error): ...
class InvalidArgumentError(Error, ValueError): ...

class Block:
    stream: int
    @property
    def address(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def kind(self) -> int: ...
    def free(self) -> None: ...
    def disown(self) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Lender:
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Registration:
    def __new__(cls, address: int, nbytes: int, read_only: bool, holder: object, /) -> Self: ...
    def end(self) -> None: ...

class Pipeline:
    def __new__(
        cls,
        arrays: list[tuple[int, int, int, int, int]],
        budget_bytes: int,
        chunk_rows: int,
        stream: int,
        holder: object,
        /,
    ) -> Self: ...
    def next(self) -> tuple[int, int, int, list[int]]: ...
    def finish(self) -> None: ...
    @property
    def finished_rows(self) -> int: ...

class AddressInfo(TypedDict):
    kind: int
    device: int
    block: int
    nbytes: int
    adopted: bool
    imported: bool
    pinned: bool

class DLPackTensor(TypedDict):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    type: tuple[int, int, int]
    device_type: int
    versioned: bool
    read_only: bool
    copied: bool

class DriverInfo(TypedDict):
    name: str
    library: str
    version: int
    device_count: int
    context_fences: bool
    intercepting: bool

class DeviceInfo(TypedDict):
    name: str
    total_bytes: int
    page_bytes: int
    peers: int
    compute_major: int
    compute_minor: int

class Option(TypedDict):
    name: str
    variable: str
    default: str
    help: str
    value: str
    number: int

class Stats(TypedDict):
    live_bytes: int
    live_blocks: int
    peak_live_bytes: int
    cached_bytes: int
    waiting_bytes: int
    reserved_bytes: int
    peak_reserved_bytes: int
    allocations: int

class TenantInfo(TypedDict):
    used_bytes: int
    idle_blocks: int
    reserved_bytes: int
    growths: int

def version() -> str: ...
def driver_info() -> DriverInfo: ...
def device_info(device: int, /) -> DeviceInfo: ...
def option_count() -> int: ...
def get_option(index: int, /) -> Option: ...
def set_option(name: str, value: str, /) -> None: ...
def stats(kind: int, device: int, owner: int = 0, /) -> Stats: ...
def live_bytes_of(name: str, kind: int, /) -> int: ...
def query(address: int, /) -> AddressInfo: ...
def allocate(
    kind: int,
    nbytes: int,
    stream: int,
    owner: int = 0,
    alignment: int = 0,
    flags: int = 0,
    device: int = 0,
    keeper: object = None,
    tag: bytes = b"",
    /,
) -> Block: ...
def follow_stacks(frame: object, own_folder: str, /) -> bool: ...
def end_stacks() -> None: ...
def adopt(kind: int, address: int, nbytes: int, finalizer: Callable[[], object], /) -> Block: ...
def borrow(kind: int, address: int, nbytes: int, holder: object, /) -> Block: ...
def export_token(address: int, nbytes: int, /) -> str: ...
def import_token(token: str, owner: int, device: int = ..., /) -> Block: ...
def clone(
    kind: int, root: int, count: int, type: int, stream: int, flags: int, /
) -> tuple[int, Block]: ...
def clone_free(root: int, count: int, type: int, stream: int, /) -> None: ...
def free(address: int, stream: int, /) -> None: ...
def heap_resize(device: int, nbytes: int, /) -> None: ...
def heap_clear(device: int, /) -> None: ...
def heap_info(device: int, /) -> tuple[int, int, int, int]: ...
def owner_create(name: str, /) -> int: ...
def copy(target: int, source: int, nbytes: int, stream: int, /) -> None: ...
def record_use(address: int, stream: int, /) -> None: ...
def synchronize(stream: int, /) -> None: ...
def stream_wait(stream: int, earlier: int, /) -> None: ...
def stream_promise(stream: int, /) -> None: ...
def stream_withdraw(stream: int, /) -> None: ...
def stream_create() -> int: ...
def stream_destroy(stream: int, /) -> None: ...
def enable_peer_access(device: int, peer: int, /) -> None: ...
def trim() -> None: ...
def defer_begin() -> None: ...
def defer_end() -> None: ...
def reset_peaks() -> None: ...
def check() -> None: ...
def on_pressure(function: Callable[[int], object], /) -> None: ...
def tenant_settle(owner: int, kind: int, device: int, /) -> None: ...
def tenant_trim(owner: int, kind: int, device: int, /) -> None: ...
def tenant_set_limit(owner: int, device: int, used_bytes: int, /) -> None: ...
def tenant_info(owner: int, kind: int, device: int, /) -> TenantInfo: ...
def cupy_allocators(
    get_device: Callable[[], int],
    get_current_stream: Callable[[int], object],
    base_memory: type,
    memory_pointer: type,
    pool: object,
    prepare: Callable[[int], int],
    watch: Callable[[object], list[bool] | None],
    reword: Callable[[MemoryError, int, int], Exception],
    owner: int,
    alignment: int,
    /,
) -> tuple[Callable[[int], Any], Callable[[int], Any]]: ...
def cupy_call_hooks(
    allocate: Callable[[int], object], on_free: Callable[[str, int, int, int, int], None], /
) -> None: ...
def cupy_change_class(pool: object, subclass: type, /) -> None: ...
def dlpack_capsule(
    holder: object,
    address: int,
    shape: tuple[int, ...],
    dtype: tuple[int, int],
    device: tuple[int, int],
    versioned: bool,
    copied: bool,
    /,
) -> object: ...
def dlpack_describe(capsule: object, /) -> DLPackTensor: ...
def replay(
    sizes: array[int], slots: array[int], streams: array[int], slot_count: int, stream_count: int, /
) -> int: ...
