"""A web server on loopback that serves a folder, keeps a log, and fails on request."""

import contextlib
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote


class Request(NamedTuple):
    method: str
    path: str
    query: str
    authorization: str | None
    start: int = 0
    stop: int = 0
    target: str = ""  # as it was sent


class Answer(NamedTuple):
    status: int
    headers: tuple = ()
    body: bytes = b""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _answer(self, status, body=b"", **headers):
        self.send_response(status)
        headers = {"Content_Length": len(body), **headers}
        if "Transfer_Encoding" in headers:
            del headers["Content_Length"]
            body = b"".join(b"%x\r\n%s\r\n" % (len(s), s) for s in (body[:1], body[1:], b""))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def _reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def do_GET(self):
        web, (path, _, query) = self.server, self.path.partition("?")
        request = Request(self.command, unquote(path), query, self.headers["Authorization"])
        request = request._replace(target=self.path)
        web.asked.append(request)
        file, fault = web.root / request.path[1:], web.fault(request)
        if fault == "stall":
            self.rfile.read(1)  # until the client gives up
        if fault in ("stall", "reset"):
            return self._reset()
        if isinstance(fault, Answer):
            return self._answer(fault.status, fault.body, **dict(fault.headers))
        if isinstance(fault, int) or not file.is_file():
            # As real stores do, it quotes what it was sent.
            return self._answer(fault or 404, f"{self.path} {self.headers}".encode())
        status = file.stat()
        start, stop, headers = 0, status.st_size, {"ETag": f'"{status.st_mtime_ns}"'}
        headers["Last_Modified"] = self.date_time_string(status.st_mtime)
        if is_range := self.headers["Range"] and fault != "no ranges":
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start, stop = int(first), min(int(last) + 1, stop)
            headers["Content_Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
        with file.open("rb") as opened:
            opened.seek(start)
            body = opened.read(stop - start)
        if fault == "chunked":
            headers["Transfer_Encoding"] = "chunked"
        if fault == "cut":
            body, self.close_connection = body[: len(body) // 2], True
        web.log.append(request._replace(start=start, stop=stop))
        self._answer(206 if is_range else 200, body, Content_Length=stop - start, **headers)

    do_HEAD = do_GET


class Web(ThreadingHTTPServer):
    """`fault(request)` gives None, a status, an `Answer`, "reset", "stall", "cut", "chunked" or
    "no ranges". `asked` has every request, and `log` those that a file was served for."""

    request_queue_size = 512

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.log, self.fault = root, [], lambda request: None
        self.asked = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        """Clients are killed in mid-request."""

    def urls(self, paths):
        return [f"{self.url}/{path.relative_to(self.root)}" for path in paths]

    def served(self):
        return [request for request in self.log if request.method == "GET"]

    def served_bytes(self):
        return sum(request.stop - request.start for request in self.served())


@contextlib.contextmanager
def serving(root, tls=None):
    with Web(root) as web:
        if tls:
            web.socket = tls.wrap_socket(web.socket, server_side=True)
            web.url = web.url.replace("http:", "https:")
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield web
        finally:
            web.shutdown()
