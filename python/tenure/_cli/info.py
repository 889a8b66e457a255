"""`tenure info`: the driver, the GPUs, what they support, and the options in force."""

import os
import sys

from tenure import _core, _stand_in
from tenure._cli.output import format_bytes, format_table


def info() -> None:
    print(f"Tenure {_core.version()}")
    # A bad variable is the user's first concern, whether or not there is a driver.
    options = _options()
    try:
        driver = _core.driver_info()
    except _core.Error as error:
        if error.status not in ("TENURE_NO_DRIVER", "TENURE_NO_DEVICE"):
            print(f"\n{options}")
            raise
        print(f"{'No driver' if error.status == 'TENURE_NO_DRIVER' else 'No GPU'}: {error}")
        print(f"Stand-in: {_stand_in_use()}")
    else:
        major, minor = divmod(driver["version"], 1000)
        fences = "yes" if driver["context_fences"] else "no, so unknown-stream reuse blocks"
        print(f"Driver: {driver['name']}, CUDA {major}.{minor // 10}, from {driver['library']}")
        print(f"Context-wide fences: {fences}")
        print(f"Stand-in: {_stand_in_use()}")
        print(f"\n{_devices(driver['device_count'])}")
    print(f"\n{options}")


def _stand_in_use() -> str:
    """What `tenure run` would do."""
    variables = dict(os.environ)
    try:
        if _stand_in.is_wanted(variables):
            return f"used, from {_stand_in.put_on_path(variables)}"
        reason = f"{_stand_in.MODE_VARIABLE} is off"
    except (_stand_in.NoDriverError, _stand_in.StandInError, OSError) as error:
        reason = str(error)
    return f"not used, since {reason}"


def _devices(count: int) -> str:
    rows = []
    for index in range(count):
        device = _core.device_info(index)
        page, peers = device["page_bytes"], device["peers"]
        rows.append(
            (
                str(index),
                device["name"],
                format_bytes(device["total_bytes"]),
                f"{device['compute_major']}.{device['compute_minor']}",
                format_bytes(page) if page else "no, classic slabs",
                ", ".join(str(peer) for peer in range(count) if peers >> peer & 1) or "none",
            )
        )
    headings = ("device", "name", "memory", "compute", "mapped pages", "peers")
    return format_table(sys.stdout, rows, headings, numeric=("memory",))


def _options() -> str:
    options = map(_core.get_option, range(_core.option_count()))
    rows = [(each["variable"], each["value"], each["default"], each["help"]) for each in options]
    return format_table(sys.stdout, rows, ("option", "in force", "default", "meaning"))
