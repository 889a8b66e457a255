"""Has JAX allocate each array from the driver, where the stand-in serves it from the pool.

Its default allocator takes 75% of the card at once, in pages that the stand-in can only count.
"""

import os

from tenure import _stand_in

_SETTINGS = {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_USERS_CHOICES = (
    *_SETTINGS,
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "TF_FORCE_UNIFIED_MEMORY",
)
# Tells a child that the settings which it has inherited are not the user's.
_MARK = "TENURE_CHOSE_XLA_ALLOCATOR"


def select_allocator() -> None:
    """For the moment after JAX's import. It reads the variables when it first needs a device."""
    if not any(map(os.getenv, _USERS_CHOICES)) and _stand_in.serves_this_process():
        os.environ.update({**_SETTINGS, _MARK: "1"})


def forget_parents_selection() -> None:
    if os.environ.pop(_MARK, None):
        for name, value in _SETTINGS.items():
            if os.getenv(name) == value:
                del os.environ[name]
