"""The allocators that are measured, and the set-up of each."""

from collections.abc import Collection
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Allocator:
    name: str
    title: str
    adapter: str
    """The stem of its file in adapters/."""
    variant: str
    environment: dict[str, str] = field(default_factory=dict)
    preallocated: bool = False


TENURE = Allocator("tenure", "Tenure", "tenure", "promised")
# It takes the place of TENURE in the mix and the traces, which stand for libraries.
TENURE_TENANT = Allocator("tenure", "Tenure", "tenure", "tenant")
TENURE_PLAIN = Allocator("tenure-plain", "Tenure, plain handles", "tenure", "plain")
CUDA_ASYNC = Allocator("cuda-async", "cudaMallocAsync", "cuda_async", "default")
RMM_POOL = Allocator("rmm-pool", "RMM pool", "rmm", "pool", preallocated=True)
RMM_ARENA = Allocator("rmm-arena", "RMM arena", "rmm", "arena", preallocated=True)
PYTORCH = Allocator("pytorch", "PyTorch", "pytorch", "default")
EXPANDABLE = Allocator(
    "pytorch-expandable",
    "PyTorch expandable",
    "pytorch",
    "expandable",
    {"PYTORCH_ALLOC_CONF": "expandable_segments:True"},
)

PEERS = (CUDA_ASYNC, RMM_POOL, RMM_ARENA, PYTORCH, EXPANDABLE)
# TENURE_PLAIN is measured along with TENURE, wherever a promise could make a difference.
ALLOCATORS = (TENURE, *PEERS)


def _tenure_pinned(variant: str, title: str) -> Allocator:
    return Allocator(f"tenure-{variant}", f"Tenure {title}", "tenure_pinned", variant)


def _pytorch_pinned(variant: str, title: str) -> Allocator:
    environment = {"PYTORCH_ALLOC_CONF": f"pinned_use_background_threads:{'background' in variant}"}
    return Allocator(f"torch-{variant}", f"PyTorch {title}", "pytorch_pinned", variant, environment)


HOST_ALLOC = Allocator("host-alloc", "cuMemHostAlloc", "cuda_pinned", "default")
PINNED = _tenure_pinned("pinned", "pinned")
HUGE_PAGES = _tenure_pinned("huge-pages", "pinned, huge pages")
REGISTERED = _tenure_pinned("registered", "registered malloc")
SHARED = _tenure_pinned("shared", "shared, then registered")
TORCH_PINNED = _pytorch_pinned("pinned", "pinned")
TORCH_BACKGROUND = _pytorch_pinned("background", "pinned, background thread")
# Only with a use recorded does PyTorch's free wait for a stream, as Tenure's does.
TORCH_RECORDED = _pytorch_pinned("recorded", "pinned, use recorded")
TORCH_BOTH = _pytorch_pinned("background-recorded", "pinned, background thread, use recorded")

TENURE_SOURCES = (PINNED, HUGE_PAGES, REGISTERED, SHARED)
TORCH_SOURCES = (TORCH_PINNED, TORCH_BACKGROUND, TORCH_RECORDED, TORCH_BOTH)
PINNED_SOURCES = (*TENURE_SOURCES, HOST_ALLOC, *TORCH_SOURCES)


def pinned_sources(chosen: Collection[Allocator]) -> list[Allocator]:
    """The driver's pinned memory, and that of the chosen allocators."""
    tenure = TENURE_SOURCES if TENURE in chosen else ()
    pytorch = TORCH_SOURCES if PYTORCH in chosen else ()
    return [*tenure, HOST_ALLOC, *pytorch]
