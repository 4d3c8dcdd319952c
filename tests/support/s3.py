"""moto's S3 server on loopback, with dummy keys."""

import contextlib
import http.client
import itertools
from pathlib import Path
from urllib.parse import quote

from support.processes import script

_SERVER = """
    import logging, sys
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server
    import threading

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()
"""
KEYS = {"access_key_id": "dummy-key-id", "secret_access_key": "dummy-secret", "region": "us-east-1"}
# moto checks no signature, but treats a request without one as a stranger's.
_SIGNED = {
    "Authorization": "AWS4-HMAC-SHA256 Credential=dummy-key-id/20200101/us-east-1/s3/aws4_request",
    "Content-Type": "application/octet-stream",
}


class S3:
    """`options` are the `storage_options` that reach it, and `variables` do the same."""

    def __init__(self, port):
        self.port = port
        self.options = {"endpoint": f"http://127.0.0.1:{port}", **KEYS}
        self.variables = {f"AWS_{name.upper()}": value for name, value in self.options.items()}
        self._buckets = itertools.count()

    def _request(self, method, url, data=b""):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, quote(url.removeprefix("s3:/")), data, _SIGNED)
            response = connection.getresponse()
            assert response.status < 300, response.read()

    def put(self, url, data):
        self._request("PUT", url, data)

    def delete(self, url):
        self._request("DELETE", url)

    def upload(self, path):
        """Copy a file or a folder into a new bucket, and give its URL there."""
        path, bucket = Path(path), f"s3://bucket{next(self._buckets)}"
        self._request("PUT", bucket)
        for file in [path, *path.rglob("*")]:
            if file.is_file():
                self.put(f"{bucket}/{file.relative_to(path.parent)}", file.read_bytes())
        return f"{bucket}/{path.name}"


@contextlib.contextmanager
def running_s3():
    with script(_SERVER) as process:
        yield S3(int(process.stdout.readline()))
