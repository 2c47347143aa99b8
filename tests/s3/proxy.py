"""A proxy in front of the test server, which records requests and can make them fail."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

DROP, CUT = "close the connection at once", "close it in the middle of the answer"


class Request(NamedTuple):
    method: str
    path: str
    received: int
    """The bytes of the answer's body."""


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target_port, self.requests = target_port, []
        self.fault = lambda method, path: None
        """Gives None to pass a request on, an HTTP status to answer with, `DROP` or `CUT`."""

    def handle_error(self, request, client_address):
        """Clients are killed in mid-request."""

    @property
    def received(self):
        return sum(request.received for request in self.requests)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def pass_on(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        fault = self.server.fault(self.command, unquote(self.path))
        self.close_connection = fault in (DROP, CUT) or len(body) < length
        if fault == DROP or len(body) < length:
            return
        if isinstance(fault, int):
            return self.answer(fault, [("Content-Length", "0")], b"")
        del self.headers["Expect"]
        with closing(HTTPConnection("127.0.0.1", self.server.target_port)) as target:
            target.request(self.command, self.path, body, dict(self.headers))
            response = target.getresponse()
            data = response.read()
        headers = [pair for pair in response.getheaders() if pair[0] != "Transfer-Encoding"]
        if response.getheader("Content-Length") is None:
            headers.append(("Content-Length", len(data)))
        self.server.requests.append(Request(self.command, unquote(self.path), len(data)))
        self.answer(response.status, headers, data[: len(data) // 2] if fault == CUT else data)

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = pass_on


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
