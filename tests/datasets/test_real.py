import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import rdata

import splitgeo as sg
from splitgeo.datasets import real


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback server in place of the real one, and an empty cache."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            if self.path not in server.files:
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(server.files[self.path])

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {}
        server.requests = []
        server.cache = tmp_path / "cache"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(real, "FORESTED_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("SPLITGEO_DATA", str(server.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_washington_is_a_plain_table_of_points(washington):
    assert washington.shape == (7107, 21)
    assert washington.crs == 4326
    assert washington.index.equals(pd.RangeIndex(7107))
    assert {type(name) for name in washington.columns} == {str}
    for dtype in washington.dtypes.drop("geometry"):
        assert isinstance(dtype, np.dtype | pd.CategoricalDtype)
    assert (washington["forested"] == "Yes").mean() == pytest.approx(0.548, abs=5e-4)
    np.testing.assert_array_equal(washington.get_coordinates(), washington[["lon", "lat"]])


@pytest.mark.parametrize("cached", [None, b"corrupt"])
def test_the_file_is_downloaded_once(server, shared, washington, cached):
    server.files["/forested_wa.rda"] = (shared / "data/forested_wa.rda").read_bytes()
    if cached:
        server.cache.mkdir()
        (server.cache / "forested_wa.rda").write_bytes(cached)
    for _ in range(2):
        assert sg.datasets.fetch_forested().equals(washington)
    assert server.requests == ["/forested_wa.rda"]


def test_georgia_has_its_own_file_and_object(server, tmp_path, monkeypatch):
    simulated = pd.DataFrame({"year": [2015.0], "lon": [-83.5], "lat": [32.5]})
    rdata.write_rda(tmp_path / "ga.rda", {"forested_ga": simulated})
    data = server.files["/forested_ga.rda"] = (tmp_path / "ga.rda").read_bytes()
    monkeypatch.setitem(real.FORESTED_SHA256, "GA", hashlib.sha256(data).hexdigest())
    assert sg.datasets.fetch_forested("GA").geometry.x.tolist() == [-83.5]


def test_a_corrupt_download_is_not_kept(server):
    server.files["/forested_wa.rda"] = b"<html>Sign in to this network</html>"
    with pytest.raises(OSError, match="download is corrupt"):
        sg.datasets.fetch_forested()
    assert list(server.cache.iterdir()) == []


@pytest.mark.parametrize("offline", [True, False])
def test_a_failed_download_reports_the_url_and_path(server, offline):
    if offline:
        server.shutdown()
        server.server_close()
    with pytest.raises(OSError, match="download failed") as error_info:
        sg.datasets.fetch_forested("GA")
    name = "forested_ga.rda"
    assert f"Save {real.FORESTED_URL}{name} as {server.cache / name}" in str(error_info.value)


def test_a_cached_file_needs_no_download(server, shared, monkeypatch):
    monkeypatch.setenv("SPLITGEO_DATA", str(shared / "data"))
    assert len(sg.datasets.fetch_forested()) == 7107
    assert server.requests == []


def test_an_unknown_state_raises(server):
    with pytest.raises(sg.InputError, match="'WA', 'GA'"):
        sg.datasets.fetch_forested("OR")


def test_ames_is_a_table_of_points(ames):
    assert ames.shape == (2930, 14)
    assert ames.crs == 4326
    assert ames.loc[0, "Sale_Price"] == 215_000
    np.testing.assert_array_equal(ames.get_coordinates(), ames[["Longitude", "Latitude"]])
