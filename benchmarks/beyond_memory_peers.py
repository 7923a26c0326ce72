"""The buffer as one would write it by hand, on Dask with scipy's k-d tree and in SedonaDB.

Both start from rows that already have their fold, on planar coordinates, and write a mask of the
folds that each row is buffered from. They are spared the blocks, the balancing and the ellipsoid.
"""

import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

BUFFER, TILE = 3000, 200_000


def buffer_with_kdtree(source: Path, out: Path) -> None:
    """Copy each row into the tiles within a buffer of it, shuffle, and search each tile."""

    def add_halos(rows: pd.DataFrame) -> pd.DataFrame:
        def tile(dx: float, dy: float) -> pd.Series:
            return ((rows.x + dx) // TILE * 10_000 + (rows.y + dy) // TILE).astype(int)

        home = tile(0, 0)
        corners = [tile(dx, dy) for dx in (-BUFFER, BUFFER) for dy in (-BUFFER, BUFFER)]
        halos = pd.concat(rows.assign(tile=tiles, own=False)[tiles != home] for tiles in corners)
        return pd.concat([rows.assign(tile=home, own=True), halos.drop_duplicates(["id", "tile"])])

    def search(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.reset_index(drop=True)
        xy, folds, near = (
            rows[["x", "y"]].to_numpy(),
            rows.fold.to_numpy(),
            np.zeros(len(rows), int),
        )
        for members in rows.groupby("tile").indices.values():
            for fold in np.unique(folds[members]):
                tested, others = members[folds[members] == fold], members[folds[members] != fold]
                result = cKDTree(xy[tested]).query(xy[others], distance_upper_bound=BUFFER)[0]
                near[others[result <= BUFFER]] |= 1 << int(fold)
        return rows.assign(near=near)[rows.own].drop(columns=["tile", "own"])

    rows = dd.read_parquet(source).map_partitions(add_halos).shuffle("tile")
    rows.map_partitions(search).to_parquet(out, write_index=False)


def buffer_with_sedona(source: Path, out: Path) -> None:
    """A distance join of the rows with themselves."""

    import sedona.db

    database = sedona.db.connect()
    database.read_parquet(str(source)).to_view("shots")
    database.sql("SELECT *, ST_Point(x, y) AS place FROM shots").to_view("placed")
    query = f"""
        SELECT shots.*, COALESCE(near, 0) AS near FROM shots LEFT JOIN (
            SELECT a.id, BIT_OR(1 << b.fold) AS near FROM placed a JOIN placed b
            ON ST_DWithin(a.place, b.place, {BUFFER}) AND a.fold != b.fold GROUP BY a.id
        ) found ON shots.id = found.id"""
    database.sql(query).to_parquet(str(out))


def compare_peers(saved: Path, root: Path, copying: float, ours: float) -> None:
    """Time each peer on the folds that we saved, and count the rows that it buffers."""
    rows = dd.read_parquet(saved)
    rows[["id", "x", "y", "height", "fold"]].to_parquet(root / "assigned", write_index=False)
    buffered = (rows["role_0"] == "buffered").sum().compute()
    for name, peer in {
        "Dask and cKDTree": buffer_with_kdtree,
        "SedonaDB": buffer_with_sedona,
    }.items():
        start, out = time.perf_counter(), root / f"{peer.__name__}.parquet"
        peer(root / "assigned", out)
        seconds = time.perf_counter() - start
        peer_count = (dd.read_parquet(out)["near"] % 2).sum().compute()
        print(
            f"{name}: {seconds:.1f} s, {seconds / copying:.0f}× the rewrite and "
            f"{seconds / ours:.1f}× ours. "
            f"Buffered in split 0: {peer_count:,} (ours {buffered:,}).",
            flush=True,
        )
