"""The checks that need only the driver. Each returns what it has tried."""

from collections.abc import Callable

import numpy as np

import tenure
from tenure import _core, _pool, _stand_in
from tenure._cli.check_gpus.machine import (
    BYTES,
    COUNT,
    CheckError,
    Machine,
    SkipError,
    expect,
    pattern,
    run_with_devices_reversed,
)

_WRITTEN = 0x7E7E7E7E  # by a receiver's kernel


def _copy_between_all(
    machine: Machine, blocks: list[int], copy: Callable[[int, int], None], what: str
) -> None:
    """Under the device of either end."""
    seed = 0
    for source, target in machine.pairs:
        for current in (source, target):
            machine.write(source, blocks[source], words := pattern(seed := seed + 1))
            machine.enter(current)
            copy(blocks[target], blocks[source])
            machine.call("cuCtxSynchronize")
            route = f"{what} from GPU {source} to {target}, made on {current},"
            expect(machine.read(target, blocks[target]), words, route)


def copies() -> str:
    """Through the C call, since a Buffer would open the devices to each other."""
    machine = Machine()
    blocks = [_allocate(machine, each, 0) for each in machine.devices]
    addresses = [each.address for each in blocks]
    for _ in ("before the devices are opened", "and after"):
        _copy_between_all(
            machine, addresses, lambda to, start: _core.copy(to, start, BYTES, 0), "a copy"
        )
        for holder, current in machine.pairs:
            words, back = pattern(holder + current), np.empty(COUNT, np.uint32)
            machine.enter(current)
            _core.copy(addresses[holder], words.ctypes.data, BYTES, 0)
            _core.copy(back.ctypes.data, addresses[holder], BYTES, 0)
            expect(back, words, f"a round trip to GPU {holder}, made on {current},")
        _pool.use_device(0)
    return f"{len(machine.pairs)} pairs, without peer access and with what can be had"


def _allocate(machine: Machine, device: int, flags: int, owner: int = 0) -> _core.Block:
    machine.enter(device)
    return _core.allocate(_core.DEVICE, BYTES, _core.STREAM_LEGACY, owner, 0, flags)


def kernels() -> str:
    """Buffers are also made after the devices have been opened, which a refusal must not stop."""
    machine = Machine()
    rounds = [[tenure.Buffer(BYTES, device=each) for each in machine.devices] for _ in range(2)]
    peers = [pair for pair in machine.pairs if machine.accepts_peer(*pair)]
    if not peers:
        raise SkipError("no two GPUs have peer access, though all could allocate")
    for value, (holder, user) in enumerate(peers, 1):
        for buffers in rounds:
            machine.fill_by_kernel(user, address := buffers[holder].address, value)
            expect(machine.read(holder, address), value, f"GPU {user}'s kernel on {holder}")
    return f"{len(peers)} pairs; the other {len(machine.pairs) - len(peers)} have no peer access"


def library_copies() -> str:
    """With the allocations and the call that CuPy makes, which need not be installed."""
    machine = Machine()
    classic, blocks = [], []
    for device in machine.devices:
        machine.enter(device)
        classic.append(_pool.has_classic_tenants(device))
        blocks.append(_allocate(machine, device, _core.AS_TENANT, _pool.OWNERS["cupy"]))
    # A device's earlier arrays cannot become classic when the driver refuses a later peer.
    refused = [pair for pair in machine.pairs if not machine.accepts_peer(*pair)]
    if stranded := sorted({each for pair in refused for each in pair if not classic[each]}):
        raise CheckError(
            f"the driver refuses peers that it had offered, so CuPy cannot copy between all GPUs "
            f"and {stranded}. Run it under `tenure run`"
        )
    _copy_between_all(
        machine,
        [each.address for each in blocks],
        lambda to, start: machine.call("cuMemcpyAsync", to, start, BYTES, 0),
        "cuMemcpyAsync",
    )
    return f"{len(machine.pairs)} pairs; {sum(classic)} GPUs need classic blocks for them"


def stand_in() -> str:
    """Also with mapped pages, since cuMemAlloc's blocks stay the driver's without peers."""
    machine = Machine(_stand_in.DRIVER_NAME)
    plain = []
    for device in machine.devices:
        machine.enter(device)
        plain.append(machine.make("cuMemAlloc_v2", BYTES))
    if not all(_core.query(each)["block"] for each in plain):
        raise CheckError("cuMemAlloc was not seen by Tenure")
    in_pages = [_allocate(machine, device, 0) for device in machine.devices]

    def copy_with(name: str, *stream: int) -> None:
        def copy(target: int, source: int) -> None:
            machine.call(name, target, source, BYTES, *stream)

        _copy_between_all(machine, plain, copy, name)
        _copy_between_all(machine, [each.address for each in in_pages], copy, f"{name} of pages")

    copy_with("cuMemcpy")
    copy_with("cuMemcpyDtoDAsync_v2", 0)
    _copy_between_all(
        machine, [each.address for each in in_pages], machine.copy_by_graph, "a captured copy"
    )
    peers = sum(machine.accepts_peer(*pair) for pair in machine.pairs)
    copy_with("cuMemcpy")
    return f"{len(machine.pairs)} pairs, and again after enabling peer access for {peers}"


def imports() -> str:
    machine = Machine()
    block = _allocate(machine, 0, 0)
    machine.write(0, block.address, pattern(0))
    result = run_with_devices_reversed("receive_block", _core.export_token(block.address, BYTES))
    expect(machine.read(0, block.address), _WRITTEN, "the receiver's kernel")
    return result


def receive_block(token: str) -> str:
    """The other process of `imports`."""
    machine = Machine()
    block = _core.import_token(token, 0)
    holder = _core.query(block.address)["device"]
    others = [each for each in machine.devices if each != holder]
    for device in others:
        copy = _allocate(machine, device, 0)
        _core.copy(copy.address, block.address, BYTES, 0)
        expect(machine.read(device, copy.address), pattern(0), f"a copy to GPU {device}")
    machine.fill_by_kernel(holder, block.address, _WRITTEN)
    peers = [each for each in others if machine.accepts_peer(holder, each)]
    for device in peers:
        block.free()
        _core.synchronize(_core.STREAM_UNKNOWN)
        machine.enter(device)
        block = _core.import_token(token, 0, device)
        machine.fill_by_kernel(device, block.address, device)
        expect(machine.read(device, block.address), device, f"GPU {device}'s kernel")
        machine.fill_by_kernel(device, block.address, _WRITTEN)
    return f"copied to {len(others)} other GPUs, and used by the kernels of {len(peers)}"
