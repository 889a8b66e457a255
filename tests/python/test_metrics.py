"""`tenure metrics`, on loopback. Each test looks only at the process that it has started."""

import http.client
import re
import select
import socket
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families
from puppets import ON_THE_DRIVER, command, puppet
from support import PATIENCE, TENURE, environment, tenure

MIB = 1 << 20
AWKWARD = 'a"b\\c\nd} 1'
HOLDINGS = f"""
{ON_THE_DRIVER}
from tenure import _core
owners = [_core.owner_create({AWKWARD!r}) for _ in range(2)]
blocks = [_core.allocate(1, 2 * MIB, 0, owner) for owner in owners]
_core.allocate(1, 2 * MIB, _core.STREAM_UNKNOWN, owners[0], 0, _core.AS_TENANT)
"""


@pytest.fixture
def port():
    words = [TENURE, "metrics", "--port", "0"]
    with subprocess.Popen(words, env=environment(), stdout=subprocess.PIPE, text=True) as server:
        try:
            assert select.select([server.stdout], [], [], PATIENCE)[0]
            served = re.fullmatch(
                r"serving http://127\.0\.0\.1:(\d+)/metrics\n", server.stdout.readline()
            )
            yield int(served[1])
        finally:
            server.kill()


def scrape(port):
    link = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    link.request("GET", "/metrics")
    text = link.getresponse().read().decode()
    link.close()
    return [each for family in text_string_to_metric_families(text) for each in family.samples]


def values(samples, name, **labels):
    return [it.value for it in samples if it.name == name and labels.items() <= it.labels.items()]


def test_each_scrape_has_the_present_counts_and_no_arguments(port, tmp_path):
    with puppet(arguments=["--token=secret"], TENURE_CPU_CARD=str(tmp_path / "card")) as job:
        job.do(HOLDINGS)
        running = scrape(port)
        command("pause", job.pid)
        paused = scrape(port)
    own = {"pid": str(job.pid)}
    device = {"kind": "device", "device": "0", **own}
    (uuid,) = {
        it.labels["uuid"]
        for it in running
        if "uuid" in it.labels and own.items() <= it.labels.items()
    }

    assert values(running, "tenure_live_bytes", **device) == [4 * MIB]
    assert values(running, "tenure_allocations_total", **device) == [3]
    for name, size in ("cached_bytes", 0), ("waiting_bytes", 2 * MIB):
        assert values(running, f"tenure_{name}", **device) == [size]
        assert values(running, f"tenure_library_{name}", **device) == [size]
    assert values(running, "tenure_library_live_bytes", library=AWKWARD, **device) == [4 * MIB]
    assert values(running, "tenure_card_total_bytes", uuid=uuid) == [32 << 30]
    assert values(running, "tenure_card_free_bytes", uuid=uuid) == []
    for samples, state, held, saved in (running, "running", 6, 0), (paused, "paused", 0, 4):
        assert values(samples, "tenure_process_state", state=state, **own) == [1]
        assert sum(values(samples, "tenure_process_state", **own)) == 1
        assert values(samples, "tenure_card_tenure_bytes", uuid=uuid) == [held * MIB]
        assert values(samples, "tenure_saved_bytes", **own) == [saved * MIB]
    assert "secret" not in str(running)
    assert values(scrape(port), "tenure_process_state", **own) == []


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = tenure("metrics", "--address", "localhost", "--port", str(port))
    assert (result.returncode, result.stdout) == (1, "")
    assert f"cannot listen on 127.0.0.1:{port}: Address already in use" in result.stderr


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [("--port", "65536", "is no port"), ("--address", "127.0.0.1:80", "is no IP address")],
)
def test_a_bad_port_or_address_is_refused(option, value, cause):
    result = tenure("metrics", option, value)
    assert result.returncode == 2
    assert f"{option}: {value!r} {cause}" in result.stderr
