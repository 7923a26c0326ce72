import dask
import pytest

from splitgeo.distributed import chunks, extent, tiles


@pytest.fixture(autouse=True)
def _use_small_tiles(monkeypatch):
    """A few hundred rows fill several tiles and chunks, as millions do."""
    monkeypatch.setattr(tiles, "TILE_ROWS", 150)
    monkeypatch.setattr(extent, "ROWS_PER_SAMPLE", 2)
    monkeypatch.setattr(chunks, "MAX_CHUNK_ROWS", 250)
    with dask.config.set(scheduler="sync"):
        yield
