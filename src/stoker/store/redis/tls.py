"""Wraps sockets in TLS, as a URL's `ssl_` options ask."""

import socket
import ssl
from typing import Any

from stoker.store.redis.link import Misconfigured


class Tls:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._context: ssl.SSLContext | None = None

    def secure(self, plain: socket.socket, host: str) -> socket.socket:
        context = self._context = self._context or self._load()
        try:
            return context.wrap_socket(plain, server_hostname=host)
        except ssl.SSLCertVerificationError as error:
            raise Misconfigured(f"its certificate is not trusted ({error.verify_message}); see ssl_ca_certs=") from None

    def _load(self) -> ssl.SSLContext:
        options = self._options
        try:
            context = ssl.create_default_context(cafile=options.get("ssl_ca_certs"))
            if "ssl_certfile" in options:
                # With no password at all, OpenSSL would ask for one on the terminal.
                password = options.get("ssl_password", "")
                context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"), password)
        except FileNotFoundError:
            raise Misconfigured("a certificate or key file that it names does not exist") from None
        except (OSError, ValueError) as error:
            raise Misconfigured(f"a certificate or key file can't be read ({error}); see ssl_password=") from None
        context.check_hostname = options["ssl_check_hostname"]
        if options["ssl_cert_reqs"] == "none":
            context.verify_mode = ssl.CERT_NONE
        return context
