"""Compiles the worker and the adapters.

The folder of programs holds the libraries that they load, so it can be copied to a machine that
has a GPU and nothing else. Only ATen, which holds PyTorch's pinned cache, is too large for that: it
is loaded from the torch that is installed there.
"""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import packages
from packages import UnavailableError

_BENCH = Path(__file__).resolve().parent
_BUILD = _BENCH.parent / "build-bench"
_INCLUDE = _BENCH.parent / "include"
_FLAGS = ["-std=c++17", "-O3", "-DNDEBUG", "-Wall", "-Wextra", "-pthread", "-fPIC", "-fno-plt"]


@dataclass
class _Needs:
    """What a program takes from packages."""

    includes: list[Path] = field(default_factory=list)
    libraries: list[Path] = field(default_factory=list)
    installed_libraries: list[Path] = field(default_factory=list)
    """Linked where they are, and not copied."""
    defines: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Toolchain:
    programs: Path = _BUILD / "programs"
    packages: Path = _BUILD / "packages"

    @property
    def worker(self) -> Path:
        return self.programs / "worker"

    @property
    def heap(self) -> Path:
        return self.programs / "heap"

    @property
    def stand_in(self) -> Path:
        return self.programs / "stand_in"

    @property
    def spill_sort(self) -> Path:
        return self.programs / "spill_sort"

    @property
    def sized_sort(self) -> Path:
        return self.programs / "sized_sort"

    @property
    def transport(self) -> Path:
        return self.programs / "transport"

    def adapter(self, name: str) -> Path:
        return self.programs / f"{name}.so"

    def library_folders(self, adapter: str) -> list[Path]:
        """Where the libraries that an adapter loads are to be looked for, in order."""
        torch = packages.find("torch", self.packages) if adapter == "pytorch_pinned" else None
        return [torch / "torch/lib"] if torch else [self.programs]

    def build_worker(self) -> None:
        sources = sorted(_BENCH.glob("worker/*.cpp"))
        self._compile(self.worker, sources, self._driver_headers(), ["-ldl"])

    def build_heap(self, library: Path) -> None:
        sources = sorted(_BENCH.glob("heap/*.cu"))
        self._compile_kernels(self.heap, sources, [f"-L{library.parent}", "-ltenure"])

    def build_stand_in(self) -> None:
        self._compile_kernels(self.stand_in, [_BENCH / "stand_in.cu"], ["-ldl", "-lpthread"])

    def build_spill_sort(self) -> None:
        self._compile_kernels(self.spill_sort, [_BENCH / "spill_sort.cu"], [])

    def build_sized_sort(self) -> None:
        self._compile_kernels(self.sized_sort, [_BENCH / "sized_sort.cu"], [])

    def build_transport(self) -> None:
        needs, ucx = self._driver_headers(), self._package("libucx-cu13", "libucx")
        needs.includes.append(ucx / "include")
        self._compile(self.transport, [_BENCH / "transport.cpp"], needs, ["-ldl"])

    def build_adapter(self, name: str) -> None:
        needs = {
            "tenure": self._driver_headers,
            "cuda_async": self._runtime,
            "rmm": self._rmm,
            "pytorch": self._pytorch,
            "tenure_pinned": self._driver_headers,
            "cuda_pinned": self._driver_headers,
            "pytorch_pinned": self._aten,
        }[name]()
        source = _BENCH / "adapters" / f"{name}.cpp"
        link = ["-shared", "-Wl,-rpath,$ORIGIN", "-ldl"]
        self._compile(self.adapter(name), [source], needs, link)

    def _package(self, name: str, inside: str) -> Path:
        return packages.locate(name, self.packages) / inside

    def _driver_headers(self) -> _Needs:
        return _Needs([self._package("nvidia-cuda-runtime", "nvidia/cu13/include")])

    def _runtime(self) -> _Needs:
        needs = self._driver_headers()
        needs.includes.append(self._package("nvidia-cuda-crt", "nvidia/cu13/include"))
        needs.includes.append(self._package("nvidia-cuda-cccl", "nvidia/cu13/include"))
        needs.libraries.append(
            self._package("nvidia-cuda-runtime", "nvidia/cu13/lib/libcudart.so.13")
        )
        return needs

    def _rmm(self) -> _Needs:
        rmm = self._package("librmm-cu13", "librmm")
        logger = self._package("rapids-logger", "rapids_logger")
        needs = self._runtime()
        # RMM ships the release of CCCL that it was built with, which has to come first.
        needs.includes[:0] = [rmm / "include", rmm / "include/rapids", logger / "include"]
        needs.libraries += [rmm / "lib64/librmm.so", logger / "lib64/librapids_logger.so"]
        needs.defines.append("RMM_LOG_ACTIVE_LEVEL=RAPIDS_LOGGER_LOG_LEVEL_OFF")
        return needs

    def _pytorch(self) -> _Needs:
        torch = self._package("torch", "torch")
        needs = self._runtime()
        needs.includes.append(torch / "include")
        needs.libraries += [torch / "lib/libc10_cuda.so", torch / "lib/libc10.so"]
        return needs

    def _aten(self) -> _Needs:
        folder = self._package("torch", "torch/lib")
        names = ("libtorch_cuda.so", "libtorch_cpu.so", "libc10_cuda.so", "libc10.so")
        return _Needs(self._pytorch().includes, installed_libraries=[folder / n for n in names])

    def _compile(self, output: Path, sources: list[Path], needs: _Needs, link: list[str]) -> None:
        if _is_current(output, sources):
            return
        command = [*shlex.split(os.environ.get("CXX", "c++")), *_FLAGS, f"-I{_INCLUDE}"]
        command += [f"-isystem{path}" for path in needs.includes]
        command += [f"-D{define}" for define in needs.defines]
        command += [*map(str, sources), "-o", str(output), f"-L{self.programs}", *link]
        command += [f"-l:{library.name}" for library in needs.libraries]
        # No symbol of libtorch_cuda is used: it registers its allocator as it loads.
        for library in needs.installed_libraries:
            command += ["-Wl,--no-as-needed", f"-L{library.parent}", f"-l:{library.name}"]
        self._run(command, output, needs.libraries)

    def _compile_kernels(self, output: Path, sources: list[Path], link: list[str]) -> None:
        """The only programs that need nvcc."""
        if _is_current(output, sources):
            return
        command = [os.environ.get("CUDACXX", "nvcc"), "-std=c++17", "-O3", f"-I{_INCLUDE}"]
        command += [
            "-gencode=arch=compute_90,code=sm_90",
            "-gencode=arch=compute_75,code=compute_75",
        ]
        self._run([*command, *map(str, sources), "-o", str(output), *link], output, [])

    def _run(self, command: list[str], output: Path, libraries: list[Path]) -> None:
        print(f"compiling {output}", file=sys.stderr)
        try:
            self.programs.mkdir(parents=True, exist_ok=True)
            output.unlink(missing_ok=True)
            for library in libraries:
                shutil.copy(library, self.programs)
            result = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
        except OSError as error:
            raise UnavailableError(f"cannot compile {output.name}: {error}") from None

        sys.stderr.write(result.stderr)
        if result.returncode:
            errors = (line for line in result.stderr.splitlines() if "error" in line)
            cause = next(errors, f"status {result.returncode}")
            raise UnavailableError(f"cannot compile {output.name}: {cause}")


def _is_current(output: Path, sources: list[Path]) -> bool:
    inputs = [*sources, *_BENCH.glob("*/*.hpp"), *_INCLUDE.glob("tenure/**/*.h")]
    inputs += [Path(__file__), _BENCH / "requirements.txt"]
    return output.exists() and all(output.stat().st_mtime > i.stat().st_mtime for i in inputs)
