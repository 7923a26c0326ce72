import os

import dask
import dask.dataframe as dd
import pandas as pd
from distributed import Client, LocalCluster, WorkerPlugin

import splitgeo as sg
from tests.distributed.tables import assert_same_roles, make_shots


def test_result_survives_worker_loss(tmp_path):
    class KillWorkerPlugin(WorkerPlugin):
        """Kills the first worker to finish a tile, with its shuffle data and block caches."""

        def transition(self, key, start, finish, **_):
            if finish == "memory" and key[0].startswith("visit_tile"):
                try:
                    (tmp_path / "killed").touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), 9)

    table = pd.DataFrame(make_shots(row_count=1000).drop(columns="geometry"))
    spatial_options = {
        "blocks": sg.HexGrid("90 km"),
        "buffer": "9 km",
        "coords": ("x", "y"),
        "crs": 4326,
    }
    scheme = sg.Spatial(sg.KFold(3), **spatial_options)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"scheduler": None, "distributed.comm.timeouts.connect": "5s"}),
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(KillWorkerPlugin())
        sg.make_splits(dd.from_pandas(table, 5), scheme).to_file(tmp_path / "folds.parquet")
    assert (tmp_path / "killed").exists()
    assert_same_roles(sg.read_splits(tmp_path / "folds.parquet"), sg.make_splits(table, scheme))
