"""Splits of simulated plots, as saved by release 0.3.0. Never alter or regenerate the samples.

No reader produced expected.json. Its folds were computed from the scheme's definition: 2 km
squares assigned in rotation, and a 700 m buffer from the full distance matrix. Its bootstrap draws
were recorded in memory, before saving.
"""

import json
from pathlib import Path

import dask
import pytest

import splitgeo as sg

SAMPLES = Path(__file__).parent / "release_0_3_0"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
FILE_NAMES = [
    *("wide.csv", "wide.parquet", "long.csv", "long.parquet"),
    *("resplit.csv", "resplit.parquet", "resplit.gpkg", "drawn.csv", "drawn.parquet", "drawn.gpkg"),
]


def assert_expected_data(data):
    assert data.drop(columns="geometry").to_dict("list") == EXPECTED["columns"]
    assert data.get_coordinates().to_numpy().tolist() == EXPECTED["coordinates"]
    assert data.crs == 32610


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_file_stays_readable(file_name):
    path = SAMPLES / file_name
    splits = sg.read_splits(path)
    assert_expected_data(splits.data)
    for split, expected in zip(splits, EXPECTED["splits"][path.stem], strict=True):
        assert {role: getattr(split, role).tolist() for role in expected} == expected
    assert len(splits.blocks) == (4 if path.stem == "resplit" else 6)


@pytest.mark.parametrize("name", ["wide", "long", "resplit"])
def test_dask_directory_stays_readable(name):
    with dask.config.set(scheduler="sync"):
        splits = sg.read_splits(SAMPLES / f"{name}_directory.parquet")
        assert_expected_data(splits.data.compute())
        for split, expected in zip(splits, EXPECTED["splits"][name], strict=True):
            roles = split.roles.compute().to_numpy()
            assert {role: (roles == role).nonzero()[0].tolist() for role in expected} == expected
