"""The part of compare.py that runs inside pytest."""

from pathlib import Path

import pytest

PASSED = Path("passed.txt").absolute()


def pytest_collection_modifyitems(items):
    """Names each test in the report, and leaves out those that have passed."""
    passed = set(PASSED.read_text().splitlines()) if PASSED.exists() else set()
    names = {
        item: f"{item.path.parent.name}/{item.path.name}::{item.getmodpath()}" for item in items
    }
    for item, name in names.items():
        item.user_properties.append(("compared", name))
    items[:] = (item for item, name in names.items() if name not in passed)


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request):
    """numba-cuda's tests expect this of a conftest.py that its wheel does not carry."""
    request.cls._dump_failed_filechecks = False
