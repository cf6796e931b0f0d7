import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from naopipe.annotations.errors import InputError
from naopipe.pipeline.weights.finding import NotDownloadedError, find_weights


def checkpoint(value):
    buffer = io.BytesIO()
    torch.save({"weight": torch.full((10_000,), value)}, buffer)
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    """Serves `body` with ranges, and hangs up after `limit` bytes."""

    def do_GET(self):
        body, version = self.server.body, f'"{hash(self.server.body)}"'
        start = int(self.headers["Range"][6:-1]) if self.headers["If-Range"] == version else 0
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(body) - start)
        self.send_header("ETag", version)
        self.end_headers()
        self.wfile.write(body[start:][: self.server.limit])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NAOPIPE_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.limit, server.starts = checkpoint(1.0), None, []
        server.url = f"http://127.0.0.1:{server.server_port}/model.pth"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_download_is_made_once(server):
    with pytest.raises(NotDownloadedError):
        find_weights(server.url, download=False)
    assert find_weights(server.url) == find_weights(server.url, download=False)
    assert server.starts == [0]


@pytest.mark.parametrize(("value", "restart"), [(1.0, 15_000), (2.0, 0)])
def test_an_interrupted_download_continues_unless_the_file_has_changed(server, value, restart):
    server.limit = 5000
    with pytest.raises(InputError, match="Run again to continue"):
        find_weights(server.url)
    server.limit, server.body = None, checkpoint(value)
    assert find_weights(server.url).path.read_bytes() == server.body
    assert server.starts == [0, 5000, 10_000, restart]


def test_a_login_page_is_refused_and_not_kept(server):
    server.body = b"<html>Please sign in</html>"
    with pytest.raises(InputError, match="did not deliver the checkpoint"):
        find_weights(server.url)
    server.body = checkpoint(1.0)
    assert find_weights(server.url).path.read_bytes() == server.body


def test_a_checksum_in_the_name_is_checked(server):
    with pytest.raises(InputError, match="does not start with 7615ae03"):
        find_weights(server.url.replace("model", "swin3d_t-7615ae03"))
