"""Streams an array through a Numba stencil, and keeps a histogram on the device meanwhile."""

import numpy as np
from numba import cuda

import tenure

COUNT, BINS, THREADS, BLOCKS = 100_000_003, 64, 256, 1024


@cuda.jit
def smooth(padded, out, histogram):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = padded[i] + 2 * padded[i + 1] + padded[i + 2]
        cuda.atomic.add(histogram, out[i] % BINS, 1)


def main() -> None:
    tenure.install()
    tenure.set_option("device_limit", "40MB")
    values = np.resize(np.arange(1009, dtype=np.int16), COUNT)
    smoothed = np.empty(COUNT, np.int32)
    histogram = cuda.to_device(np.zeros(BINS, np.int32))

    for chunk in tenure.Pipeline([values], [smoothed], halo=1, progress=True):
        smooth[BLOCKS, THREADS](*chunk.inputs, *chunk.outputs, histogram)

    padded = np.pad(values, 1)
    assert np.array_equal(smoothed, padded[:-2] + 2 * values + padded[2:])
    assert np.array_equal(histogram.copy_to_host(), np.bincount(smoothed % BINS, minlength=BINS))
    print("400 MB of results came through 40 MB of device memory, and equal the CPU's.")


if __name__ == "__main__":
    main()
