"""The page's server. It keeps no file: each request brings its own, and they go when it ends."""

import json
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from dddmvc.common.errors import InputError
from dddmvc.common.serving import PageServer
from dddmvc.conversion.converter import VoiceConverter
from dddmvc.web.request import Request, TooLarge
from dddmvc.web.work import Task, Worker

CONTENT_TYPE = "application/x-dddmvc"
"""Of requests. A browser does not let another site's page send it."""
_STATIC = {f"/{file.name}": file for file in (Path(__file__).parent / "static").iterdir()}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_POLICY = "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"
_HEARTBEAT, _BLOCK = 0.25, 3 << 18


class Server(PageServer):
    uploads: str

    def __init__(self, host: str, port: int, limit: int) -> None:
        """`limit` is the most bytes that one of the page's boxes may hold."""
        super().__init__(host, port, _Handler)
        self.limit, self.jobs = limit, SimpleQueue[Task | None]()

    def run(self, converter: VoiceConverter) -> None:
        """Serve until None is put in `jobs`. This thread does them, so that a signal stops one at once."""
        worker = Worker(converter)
        with TemporaryDirectory(prefix="dddmvc-", ignore_cleanup_errors=True) as self.uploads:
            Thread(target=self.serve_forever, args=[_HEARTBEAT], daemon=True).start()
            try:
                for job in iter(self.jobs.get, None):
                    worker.do(job)
            finally:
                self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if file := _STATIC.get("/index.html" if path == "/" else path):
            self._start(HTTPStatus.OK, _TYPES[file.suffix])
            self.wfile.write(file.read_bytes().replace(b"{{limit}}", b"%d" % self.server.limit))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        """Answers with a line of JSON for each event, ending in the result's bytes or an error."""
        if self.path not in ("/convert", "/voice") or self.headers["Content-Type"] != CONTENT_TYPE:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        with suppress(OSError), TemporaryDirectory(dir=self.server.uploads) as folder:
            try:
                job = Task(self.path[1:], Request.read(self.rfile, Path(folder), self.server.limit))
            except (InputError, OSError) as error:
                large = isinstance(error, TooLarge)
                self._start(HTTPStatus.REQUEST_ENTITY_TOO_LARGE if large else HTTPStatus.BAD_REQUEST)
                self._send({"error": getattr(error, "strerror", None) or str(error)})
                return
            self._start(HTTPStatus.OK)
            self.server.jobs.put(job)
            for event in _events(job):
                try:
                    self._send(event)
                except OSError:
                    job.cancelled = True  # Its files stay until the worker has let go of them.

    def _start(self, status: HTTPStatus, content_type: str = "application/x-ndjson") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def _send(self, event: dict[str, Any]) -> None:
        self.wfile.write(json.dumps(event).encode() + b"\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""


def _events(job: Task) -> Iterator[dict[str, Any]]:
    """Empty events fill the waits, since a page that has gone is noticed only by writing to it."""
    while True:
        try:
            event = job.events.get(timeout=_HEARTBEAT)
        except Empty:
            event = {}
        if not isinstance(event, dict):
            break
        yield event
    if event is not None:
        with event.open("rb") as file:
            while not job.cancelled and (block := file.read(_BLOCK)):
                yield {"data": b64encode(block).decode()}
        yield {"finished": True}
