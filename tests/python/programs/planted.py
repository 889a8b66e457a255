"""Commits the faults that its first argument names, in the three libraries that follow it.

The tests find each line by its comment.
"""

import ctypes
import importlib
import sys

import cuda_calls as calls

import tenure

BYTES = 1000
faults, *names = sys.argv[1:]
calls.use_device()


def library(name):
    """A call that makes an array, its arguments, and a way to the array's address."""
    module = importlib.import_module(name)
    if name == "torch":
        return module.zeros, {"dtype": module.uint8, "device": "cuda"}, module.Tensor.data_ptr
    if name == "cupy":
        return module.zeros, {"dtype": "u1"}, lambda it: it.data.ptr
    if name == "numba.cuda":
        return module.device_array, {"dtype": "u1"}, lambda it: it.device_ctypes_pointer.value
    if name == "tenure.cuda_core":
        stream = importlib.import_module("cuda.core").LEGACY_DEFAULT_STREAM
        return module.MemoryResource().allocate, {"stream": stream}, lambda it: int(it.handle)
    return module.Buffer, {}, lambda it: it.address


def train(make, options, _):
    for _ in range(100):
        work = [make(BYTES, **options) for _ in range(4)]
        loss = make(8, **options)  # leak
        history.append(loss if "leak" in faults else len(work))


def free_by_hand(make, options, address_of):
    array = make(BYTES, **options)  # repeated free
    if "repeated free" in faults:
        free = ctypes.CDLL(tenure.get_library()).tenure_free
        free(ctypes.c_void_p(address_of(array)), None)  # first free
    del array  # second free


def write_past_the_end(make, options, address_of):
    array = make(BYTES, **options)  # overrun
    calls.fill(address_of(array), BYTES + ("overrun" in faults), 1)


def keep_an_address(make, options, address_of):
    array = make(BYTES, **options)  # write after free
    address = address_of(array)
    del array  # stale from here
    if "write after free" in faults:
        calls.fill(address + 7, 1, 1)


history = []
first, second, third = map(library, names)
train(*first)
free_by_hand(*second)
write_past_the_end(*third)
keep_an_address(*second)
