"""Unpacks the headers of the oldest PyTorch that Tenure serves, and of the newest, into a folder.

Only PyTorch's wheels have the headers of its CUDA builds. Each is 500 MB, and is not kept.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RELEASES = {"oldest": "torch==2.11.*", "newest": "torch"}
# The two small libraries let a test run the pinned allocator.
KEPT = ("torch/include/", "torch/version.py", "torch/lib/libc10.so", "torch/lib/libc10_cuda.so")


def unpack(requirement: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        pip = [sys.executable, "-m", "pip", "--quiet", "--no-cache-dir", "download", "--no-deps"]
        subprocess.run([*pip, "--only-binary=torch", "--dest", downloads, requirement], check=True)
        (wheel,) = Path(downloads).iterdir()
        shutil.rmtree(folder, ignore_errors=True)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(
                folder, [each for each in archive.namelist() if each.startswith(KEPT)]
            )


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        list(pool.map(unpack, RELEASES.values(), [Path(sys.argv[1], name) for name in RELEASES]))
