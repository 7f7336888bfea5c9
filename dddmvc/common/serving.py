"""The socket behind a page that a command serves."""

import errno
import socket
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from dddmvc.common.errors import InputError, require_range


class PageServer(ThreadingTCPServer):
    """Listens at `url`, or says in one line why it cannot."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 32

    def __init__(self, host: str, port: int, handler: type[BaseHTTPRequestHandler]) -> None:
        require_range("port", port, 0, 65_535)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), handler)
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                raise InputError(f"port {port}: {error.strerror}; choose another with --port") from None
            raise InputError(f"--host {host}: {error.strerror}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
