"""The labelling page's web server: on loopback only, and only for the holder of its token."""

import io
import json
import secrets
import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Lock, Thread
from typing import Any

from tada.data.loading import load_image
from tada.runtime.errors import TadaError
from tada_client.labelling.requests import Request
from tada_client.labelling.session import Session
from tada_client.labelling.store import NewClass, Outdated

LARGEST_REQUEST = 64_000
PICTURE_SIDES = {"thumbnail": 192, "image": 1024, "full": None}

_FILES = {
    "": ("page.html", "text/html; charset=utf-8"),
    "page.css": ("page.css", "text/css; charset=utf-8"),
    "page.js": ("page.js", "text/javascript; charset=utf-8"),
    "pictures.js": ("pictures.js", "text/javascript; charset=utf-8"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class LabelServer(ThreadingHTTPServer):
    """Serves one :class:`Session` under a random path, which is the token."""

    def __init__(self, session: Session, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise TadaError(f"--port {port}: {error.strerror}. Choose another port.") from error
        self.session = session
        self.token = secrets.token_urlsafe(24)
        self.lock = Lock()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.token}/"

    def open_in_browser(self) -> None:
        """Open the page through a private file: other users can read a browser's command line."""
        self._doorway = NamedTemporaryFile("w", suffix=".html")  # noqa: SIM115
        self._doorway.write(f'<meta http-equiv="refresh" content="0;url={self.url}">')
        self._doorway.flush()
        address = Path(self._doorway.name).as_uri()
        Thread(target=webbrowser.open, args=(address,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: LabelServer
    timeout = 30

    def do_GET(self) -> None:
        if (route := self._route()) is None:
            return
        if route in _FILES:
            name, content_type = _FILES[route]
            self._send(HTTPStatus.OK, content_type, (files(__package__) / name).read_bytes())
        else:
            self._send_picture(*route.partition("/")[::2])

    def do_POST(self) -> None:
        if self._route() is None:
            return
        try:
            view = self._perform(self._read_request())
        except NewClass as new:
            self._send_json(HTTPStatus.CONFLICT, {"new": new.name, "meant": new.meant})
        except Outdated as error:
            self._send_json(HTTPStatus.CONFLICT, {"error": str(error), "outdated": True})
        except TadaError as error:
            self._send_json(HTTPStatus.BAD_REQUEST, {"error": str(error)})
        except OSError as error:
            message = f"Not saved: the site's folder could not be written ({error.strerror})."
            self._send_json(HTTPStatus.INTERNAL_SERVER_ERROR, {"error": message})
        else:
            self._send_json(HTTPStatus.OK, view)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: every request holds the token."""

    def handle(self) -> None:
        """A browser drops the requests for pictures that it no longer shows."""
        with suppress(ConnectionError):
            super().handle()

    def _route(self) -> str | None:
        """The path after the token; or None, once a request without it has been refused."""
        token, slash, route = self.path.removeprefix("/").partition("/")
        local = self.headers.get("Host", "").rsplit(":", 1)[0] in ("127.0.0.1", "localhost")
        if local and slash and secrets.compare_digest(token.encode(), self.server.token.encode()):
            return route
        message = b"Open the whole address that `tada-client label` printed."
        self._send(HTTPStatus.FORBIDDEN, "text/plain", message)
        return None

    def _read_request(self) -> Request:
        try:
            length = int(self.headers.get("Content-Length", ""))
            if not 0 <= length <= LARGEST_REQUEST:
                raise TadaError(f"A request may have at most {LARGEST_REQUEST:,} bytes.")
            return Request.model_validate_json(self.rfile.read(length))
        except ValueError as error:
            raise TadaError("That is not a request of the labelling page.") from error

    def _perform(self, request: Request) -> dict[str, Any]:
        session = self.server.session
        with self.server.lock:
            for image in request.show.images:
                session.sample(image)
            made = session.change(request.changes, unknown=request.unknown)
            if request.settle:
                session.settle(*request.settle)
            if request.draw:
                session.draw_audit(request.draw)
            session.skip(request.skip, again=request.unskip)
            view = session.view(request.show, request.tab)
            return view | {"made": [change.model_dump() for change in made]}

    def _send_picture(self, kind: str, number: str) -> None:
        try:
            side = PICTURE_SIDES[kind]
            image = load_image(self.server.session.sample(int(number)), side)
        except (KeyError, ValueError, TadaError) as error:
            self._send_json(HTTPStatus.NOT_FOUND, {"error": str(error)})
        else:
            image.thumbnail((side, side) if side else image.size)
            image.save(picture := io.BytesIO(), "PNG", compress_level=1)
            self._send(HTTPStatus.OK, "image/png", picture.getvalue())

    def _send_json(self, status: HTTPStatus, document: dict[str, Any]) -> None:
        self._send(status, "application/json", json.dumps(document).encode())

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        described = {"Content-Type": content_type, "Content-Length": str(len(body))}
        for name, value in (_HEADERS | described).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
