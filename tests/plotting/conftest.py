import io
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image


class TileHandler(BaseHTTPRequestHandler):
    """Serves tiles that are red west of Greenwich and blue east of it.

    Under /rows/ they are red in the first half of the rows instead.
    """

    def do_GET(self):
        match = re.fullmatch(r"/(tiles|rows)/(\d+)/(\d+)/(\d+)\.png", self.path)
        if not match:
            return self.send_error(404)
        zoom, column, row = map(int, match.groups()[1:])
        tile = Image.new("RGB", (256, 256), "blue")
        body = io.BytesIO()
        tile.paste("red", (0, 0, max(0, min(256, 128 * 2**zoom - 256 * column)), 256))
        if match[1] == "rows":
            tile.paste("red" if 2 * row < 2**zoom else "blue", (0, 0, 256, 256))
        tile.save(body, "png")
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(body.getvalue())

    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture(scope="session")
def tile_server_url():
    """The base URL of a loopback tile server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), TileHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def unresponsive_tile_url(monkeypatch):
    """A loopback tile URL that accepts connections and never responds, with a 0.3 s timeout."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("splitgeo.plotting.basemap.TILE_TIMEOUT", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/{{z}}/{{x}}/{{y}}.png"


@pytest.fixture
def tile_url(tile_server_url, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tile_server_url + "/tiles/{z}/{x}/{y}.png"
