"""Posts alerts to STOKER_ALERT_URL. They wait as records, not jobs, so a server can send them with no worker left."""

import contextlib
import logging
import os
import threading
import time
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct

from stoker.engine.draft import Draft
from stoker.model.alerts import Alert
from stoker.model.details import to_json
from stoker.model.errors import InvalidInput, StoreError
from stoker.model.ids import new_id, new_token
from stoker.model.stored import Change, Write
from stoker.store.contract import Conflict, Store

log = logging.getLogger("stoker")

UNCLAIMED_LIFE = 600.0
TIMEOUT = 10.0
CLAIM_TIME = 3 * TIMEOUT  # after which another process takes over from one that died while posting
DELAYS = (5, 30, 120, 600, 3600)


class Notice(Struct):
    alert: Alert
    tries: int = 0


def notice(alert: Alert, now: float) -> Write:
    return Write(f"notice:{new_id()}", "", to_json(Notice(alert)), now - 1)  # the store's own clock may be behind


def alert_url() -> str:
    """Checks the signing secret too. The errors leave the URL out, since its path is often a secret."""
    url = os.environ.get("STOKER_ALERT_URL", "").strip()
    try:
        parts = urlsplit(url)
        fit = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        fit = False
    if url and not (fit and url.isascii() and url.isprintable() and " " not in url):
        raise InvalidInput("STOKER_ALERT_URL must be an http:// or https:// URL, in ASCII and with no spaces")
    if url:
        _signing_keys()
    return url


def _signing_keys() -> tuple[bytes, ...]:
    from stoker.webhooks import signing

    return signing.signing_keys() if os.environ.get(signing.SECRET, "").strip() else ()


def poster(store: Store) -> "Poster | None":
    return Poster(store, url) if (url := alert_url()) else None


class Poster:
    def __init__(self, store: Store, url: str) -> None:
        self._store, self._url = store, urlsplit(url)
        self._keys = _signing_keys()
        self.wake = threading.Event()
        self._posting = False

    @property
    def busy(self) -> bool:
        return self.wake.is_set() or self._posting

    def keep(self, stop: threading.Event) -> None:
        """Give it a thread, so that a slow receiver holds nothing else up."""
        while self.wake.wait() and not stop.is_set():
            self._posting = True
            self.wake.clear()
            with contextlib.suppress(StoreError):  # the watcher reports it, and wakes this again
                while not stop.is_set() and self.post_next():
                    pass
            self._posting = False

    def post_next(self) -> bool:
        """False if none is due."""
        store, draft = self._store, Draft(self._store)
        names = draft.adopt(store.due("notice", 1))
        if not names or not (waiting := draft.get(name := names[0], Notice)):
            return False
        waiting.tries += 1
        draft.put(name, waiting, store.now() + CLAIM_TIME)
        with contextlib.suppress(Conflict):
            draft.commit()
            write = Write(name, draft.change.version, None)
            if problem := self._post(name.removeprefix("notice:"), waiting.alert):
                then = "giving up"
                if waiting.tries <= len(DELAYS):
                    write.data, write.due = to_json(waiting), store.now() + DELAYS[waiting.tries - 1]
                    then = f"trying again in {DELAYS[waiting.tries - 1]} s"
                log.error("could not post an alert to STOKER_ALERT_URL (%s); %s", problem, then)
            store.commit(Change(writes=[write], version=new_token()))
        return True

    def _post(self, id: str, alert: Alert) -> str:
        """What went wrong, or nothing."""
        from base64 import b64encode
        from http.client import HTTPConnection, HTTPException, HTTPSConnection

        from stoker.webhooks.signing import signed_headers

        url = self._url
        # Chat services show `text`, and take &, < and > in it for markup.
        text = f"Stoker {alert.kind} alert: {alert.message}".replace("&", "&amp;").replace("<", "&lt;")
        body = to_json({**msgspec.to_builtins(alert), "text": text.replace(">", "&gt;")})
        headers = {"content-type": "application/json", "user-agent": "Stoker"}
        headers |= signed_headers(self._keys, id, int(time.time()), body)
        if url.username is not None:
            login = f"{unquote(url.username)}:{unquote(url.password or '')}"
            headers["authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
        connection = connect(url.hostname or "", url.port or connect.default_port, timeout=TIMEOUT)
        try:
            connection.request("POST", (url.path or "/") + (url.query and f"?{url.query}"), body, headers)
            status = connection.getresponse().status
        except (OSError, HTTPException) as error:
            return f"{type(error).__name__}: {str(error)[:200]}"
        finally:
            connection.close()
        return "" if 200 <= status < 300 else f"it answered {status}"
