"""Serving a listening test. A rater's browser is told places on a screen, never conditions."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from threading import Lock
from typing import Any

from dddmvc.common.errors import InputError, describe
from dddmvc.common.serving import PageServer
from dddmvc.evaluation.listening.design import Design
from dddmvc.evaluation.listening.ratings import Rater, raters
from dddmvc.evaluation.page import TEMPLATES
from dddmvc.evaluation.results import HIDDEN

LONGEST_NAME, LARGEST_REQUEST = 80, 4096
log = logging.getLogger(__name__)


class ListeningServer(PageServer):
    def __init__(self, design: Design, host: str, port: int) -> None:
        self.design, self._lock = design, Lock()
        self._raters = {rater.id: rater for rater in raters(design)}
        super().__init__(host, port, _Handler)
        self.url += f"/{design.key}/"

    def join(self, name: str) -> dict[str, Any]:
        """A rater's screens, with whatever they have rated before."""
        rater = self._rater(name)
        with self._lock:
            screens = [
                {"question": question, "scores": list(map(rater.screen(question, trial).get, conditions))}
                for question, trial, conditions in self.design.screens(rater.id)
            ]
        return {"id": rater.id, "screens": screens}

    def rate(self, name: str, screen: int, place: int, score: int) -> dict[str, Any]:
        if type(score) is not int or not 0 <= score <= 100:
            raise InputError("a score is a whole number from 0 to 100")
        rater = self._rater(name)
        question, trial, conditions = self.design.screens(rater.id)[screen]
        with self._lock:
            rater.screen(question, trial)[conditions[place]] = score
            rater.save(self.design)
        return {}

    def sound(self, rater: str, screen: str, place: str) -> bytes:
        question, trial, conditions = self.design.screens(rater)[int(screen)]
        condition = HIDDEN if place == "reference" else conditions[int(place)]
        return self.design.sound(question, trial, condition).read_bytes()

    def _rater(self, name: str) -> Rater:
        if not isinstance(name, str) or not 0 < len(name.strip()) <= LONGEST_NAME:
            raise InputError(f"a name has 1 to {LONGEST_NAME} letters")
        new = Rater(name.strip())
        return self._raters.setdefault(new.id, new)


class _Handler(BaseHTTPRequestHandler):
    server: ListeningServer
    timeout = 60

    def do_GET(self) -> None:
        match self._route():
            case [""]:
                page = TEMPLATES.get_template("listening.html")
                self._answer("text/html; charset=utf-8", lambda: page.render(longest=LONGEST_NAME).encode())
            case ["audio", rater, screen, place]:
                self._answer("audio/wav", lambda: self.server.sound(rater, screen, place))
            case _:
                self.send_error(HTTPStatus.NOT_FOUND, explain="Use the whole address that you were given")

    def do_POST(self) -> None:
        match self._route():
            case ["join" | "rate" as name]:
                action = getattr(self.server, name)
                self._answer("application/json", lambda: json.dumps(action(**self._fields())).encode())
            case _:
                self.send_error(HTTPStatus.NOT_FOUND)

    def _route(self) -> list[str]:
        path, home = self.path.partition("?")[0], f"/{self.server.design.key}/"
        return path.removeprefix(home).split("/") if path.startswith(home) else []

    def _fields(self) -> Any:
        if not 0 < (size := int(self.headers["Content-Length"])) <= LARGEST_REQUEST:
            raise InputError(f"a request has at most {LARGEST_REQUEST} bytes")
        return json.loads(self.rfile.read(size))

    def _answer(self, kind: str, make: Callable[[], bytes]) -> None:
        try:
            status, body = HTTPStatus.OK, make()
        except (ValueError, TypeError, IndexError) as error:
            reason = str(error) if isinstance(error, InputError) else "not a request of this test"
            status, kind, body = HTTPStatus.BAD_REQUEST, "text/plain", reason.encode()
        except OSError as error:
            log.error("error: %s", describe(error))
            status, kind, body = HTTPStatus.INTERNAL_SERVER_ERROR, "text/plain", str(error.strerror).encode()
        with suppress(OSError):  # The rater has moved on.
            self.send_response(status)
            for header in (
                ("Content-Type", kind),
                ("Content-Length", str(len(body))),
                ("Cache-Control", "no-store"),
            ):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""
