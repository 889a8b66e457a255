"""The stand-in's names for callers that keep handles, workspaces and caches until exit.

The user cannot free those, so such memory is a leak only if it keeps growing.
"""

CLOSED_LIBRARIES = {
    *("cuBLAS", "cuDNN", "cuFFT", "cuRAND", "cuSOLVER", "cuSPARSE", "cuTENSOR", "NCCL", "NPP"),
    *("nvJPEG", "TensorRT", "XLA", "libtorch", "CUDA driver"),
}
