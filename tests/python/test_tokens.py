"""Tokens carry device and shared memory between processes that know nothing else of each other."""

import ctypes
import subprocess
import sys
import types

import cuda_calls as cuda
import numpy as np
import pytest
from cuda_calls import MIB, live
from support import LIBRARY, PATIENCE

import tenure

pytestmark = pytest.mark.usefixtures("driver")

# Says what each token's bytes are, and then adds one to them.
IMPORTER = """
import sys, numpy, tenure
for line in sys.stdin:
    with tenure.import_token(line) as buffer:
        tenure.copy(values := numpy.empty(buffer.nbytes, "u1"), buffer)
        tenure.copy(buffer, values + 1)
        print(buffer.kind, buffer.nbytes, *numpy.unique(values), flush=True)
"""
EXPORTER = """
import sys, tenure
buffers = [tenure.Buffer(100, kind) for kind in ("device", "shared")]
for buffer in buffers:
    tenure.copy(buffer, bytes(range(100)))
print(*(tenure.export_token(buffer.view()[10:14]) for buffer in buffers), flush=True)
sys.stdin.read()
"""


def start(code):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], text=True, **pipes)


def ask(importer, memory):
    print(tenure.export_token(memory), file=importer.stdin, flush=True)
    return importer.stdout.readline().strip()


def device_array(address, nbytes):
    interface = {"shape": (nbytes,), "typestr": "|u1", "data": (address, False)}
    return types.SimpleNamespace(__cuda_array_interface__=interface)


def contents(buffer):
    tenure.copy(values := bytearray(buffer.nbytes), buffer)
    return list(values)


def test_another_program_reads_and_writes_exactly_the_exported_bytes():
    cuda.use_device()
    buffer, table = tenure.Buffer(MIB), tenure.shared_empty((4, 6), "u1")
    tenure.copy(buffer, bytes(MIB))
    table[:] = 5
    with start(IMPORTER) as importer:
        assert ask(importer, buffer) == f"device {MIB} 0"
        assert ask(importer, buffer.view()[1:3]) == "device 2 1"
        assert ask(importer, device_array(buffer.address + 4, 1)) == "device 1 1"
        assert ask(importer, table[1:3]) == "shared 12 5"
    assert importer.returncode == 0
    assert contents(buffer)[:6] == [1, 2, 2, 1, 2, 1]
    assert table.tolist() == [[5] * 6, [6] * 6, [6] * 6, [5] * 6]
    del table
    tenure.trim()
    assert live("shared") == 0


def test_an_export_waits_for_the_work_on_device_memory():
    cuda.use_device()
    stream = tenure.Stream()
    plain, ordered = tenure.Buffer(MIB), tenure.Buffer(MIB, stream=stream)
    for memory in plain, ordered, device_array(plain.address, MIB):
        cuda.slow_down(stream.handle)
        tenure.export_token(memory)
        assert not cuda.is_busy(stream.handle)


def test_an_import_outlives_the_exporter_and_its_token_does_not():
    with start(EXPORTER) as exporter:
        tokens = exporter.stdout.readline().split()
        device, shared = map(tenure.import_token, tokens)
        assert (device.kind, device.device, shared.kind) == ("device", 0, "shared")
        assert tenure.export_token(device) == tokens[0]
        with pytest.raises(tenure.Error, match="import"):
            tenure.export_token(device.view()[1:])
        exporter.kill()
        exporter.wait(PATIENCE)
    assert contents(device) == contents(shared) == [10, 11, 12, 13]
    assert contents(tenure.import_token(tenure.export_token(shared.view()[2:]))) == [12, 13]
    for token in tokens:
        with pytest.raises(tenure.Error) as caught:
            tenure.import_token(token)
        assert caught.value.status == "TENURE_STALE_TOKEN"


def test_a_token_does_not_keep_its_memory():
    token = tenure.export_token(tenure.Buffer(8, "shared"))
    with pytest.raises(tenure.Error, match="freed"):
        tenure.import_token(token)


def test_the_tokens_are_those_of_c():
    library, block, nbytes = ctypes.CDLL(LIBRARY), ctypes.c_void_p(), ctypes.c_size_t()
    array = tenure.shared_empty(4, "u1")
    array[:] = 1, 2, 3, 4
    token = tenure.export_token(array[1:]).encode()
    assert library.tenure_import(ctypes.byref(block), ctypes.byref(nbytes), token, None) == 0
    assert list(ctypes.string_at(block, nbytes.value)) == [2, 3, 4]
    made = ctypes.create_string_buffer(96)
    assert library.tenure_export(made, block, ctypes.c_size_t(2)) == 0
    assert contents(tenure.import_token(made.value.decode())) == [2, 3]


def test_what_cannot_be_exported_or_imported_is_named():
    (closed := tenure.Buffer(8)).close()
    for memory, error, cause in [
        (tenure.Buffer(8, "pinned"), TypeError, "use device or shared memory"),
        (tenure.Buffer(0), ValueError, "no bytes"),
        (closed, ValueError, "closed"),
        (tenure.shared_empty(8)[::2], ValueError, "not contiguous"),
        (np.ones(8), TypeError, "shared_empty"),
        (tenure.pinned_empty(8), TypeError, "shared_empty"),
        (4096, TypeError, "not int"),
    ]:
        with pytest.raises(error, match=cause):
            tenure.export_token(memory)
    for token, error, cause in [
        (b"tenure", TypeError, "a token is a str"),
        ("", tenure.Error, "malformed"),
        ("tenure2-00", tenure.Error, "malformed"),
    ]:
        with pytest.raises(error, match=cause):
            tenure.import_token(token)
