"""The worker plugin, on a local cluster of real processes."""

import os

import pytest
from cuda_calls import MIB

import tenure
from tenure._install import STARTUP_FOLDER

pytestmark = [pytest.mark.usefixtures("driver"), pytest.mark.only_on("cpu")]
kept = []


def hold(nbytes):
    kept.append(tenure.Buffer(nbytes))
    return STARTUP_FOLDER in os.environ["PYTHONPATH"]


def test_every_worker_gets_the_options_and_reports_its_counts():
    distributed = pytest.importorskip("distributed")
    with pytest.raises(ValueError, match="no option 'limit'"):
        tenure.dask.Plugin(limit="4MiB")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=1, **options) as cluster,
        cluster.get_client() as client,
    ):
        client.register_plugin(tenure.dask.Plugin(device_limit="4MiB"))
        cluster.scale(2)
        client.wait_for_workers(2)
        sizes = dict(zip(client.scheduler_info()["workers"], (MIB, 3 * MIB), strict=True))
        for worker, size in sizes.items():
            assert client.submit(hold, size, workers=[worker]).result()
            with pytest.raises(tenure.OutOfMemoryError, match=r"limit of 4\.0 MiB"):
                client.submit(hold, 4 * MIB, workers=[worker], pure=False).result()
        gathered = tenure.dask.gather_stats(client)
    assert {worker: stats.live_bytes for worker, stats in gathered.items()} == sizes
    assert tenure.get_option("device_limit") == "none"
