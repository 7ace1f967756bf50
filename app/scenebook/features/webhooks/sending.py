"""Posts one message, signed as Standard Webhooks, and reads the receiver's answer."""

import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, responses
from socket import SHUT_RDWR, socket
from ssl import SSLError
from threading import Timer
from time import monotonic
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import (
    AbstractHTTPHandler,
    OpenerDirector,
    ProxyHandler,
    Request,
    UnknownHandler,
)

from sqlalchemy import Row

from scenebook.errors import needs_extra
from scenebook.features.webhooks.messages import WebhookMessage, body_of

TIMEOUT_SECONDS = 15.0
# Slack explains a refusal with one word, such as `channel_is_archived`. Any other body may quote
# the URL, which is a secret.
_SLACK_REASON = re.compile(r"[a-z_]{1,60}")


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a message was not delivered, in words that give away nothing of the URL.

    `retry_after` is the wait in seconds that the receiver asked for. `is_gone` means that it
    answered 410, and so wants no more messages.
    """

    reason: str
    retry_after: float = 0.0
    is_gone: bool = False


def signer(secret: str) -> Any:
    """Return the object that signs messages. Raise ScenebookError if its library is missing."""
    with needs_extra("server", "A webhook"):
        from standardwebhooks import Webhook
    return Webhook(secret)


def send(message: WebhookMessage, webhook: Row[Any]) -> Failure | None:
    """Post a message, and return None if the receiver took it. No connection stays open."""
    request = _signed_request(message, webhook)
    # This opener follows no redirect, which would turn the POST into a GET and pass for a delivery.
    opener, deadline = OpenerDirector(), _Deadline(TIMEOUT_SECONDS)
    for handler in (ProxyHandler(), UnknownHandler(), _Handler(deadline)):
        opener.add_handler(handler)
    timed_out = Failure(f"it did not answer within {TIMEOUT_SECONDS:g} s")
    try:
        with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            # Headers that the deadline cut short look complete.
            return timed_out if deadline.has_passed else _failure_in(response, webhook)
    except (OSError, HTTPException, ValueError) as error:
        return timed_out if deadline.has_passed else Failure(_describe_error(error))
    finally:
        deadline.cancel()


def _signed_request(message: WebhookMessage, webhook: Row[Any]) -> Request:
    """Return the POST for a message. A login in the URL becomes an Authorization header."""
    body, now = body_of(message, webhook), datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "scenebook",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer(webhook.secret).sign(message.id, now, body),
    }
    parts = urlsplit(webhook.url)
    login, _, host = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {b64encode(unquote(login).encode()).decode()}"
    return Request(parts._replace(netloc=host).geturl(), body.encode(), headers)


def _failure_in(response: HTTPResponse, webhook: Row[Any]) -> Failure | None:
    """Return the Failure that a response reports, or None for a 2xx status."""
    if 200 <= response.status < 300:
        return None
    reason = f"it answered {response.status} {responses.get(response.status, '')}".strip()
    if webhook.format == "slack":
        with suppress(OSError, HTTPException, ValueError):
            body = response.read(100).decode().strip()
            if _SLACK_REASON.fullmatch(body) and body not in webhook.url:
                reason += f" ({body})"
    retry_after = _seconds_to_wait(response.headers.get("Retry-After", "").strip())
    return Failure(reason, retry_after, is_gone=response.status == 410)


def _seconds_to_wait(retry_after: str) -> float:
    """Read a Retry-After header, which holds seconds or a date. Return 0 for anything else."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        moment = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0.0
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()


def _describe_error(error: Exception) -> str:
    """Return why a connection failed, without the error's own text, which may hold the URL."""
    match cause := getattr(error, "reason", error):
        case SSLError():
            return f"TLS failed ({cause.reason})"
        case OSError() if cause.strerror:
            return f"it cannot be reached ({cause.strerror})"
    return f"it gave no valid answer ({type(error).__name__})"


class _Deadline:
    """Shuts a connection down when an attempt's time is up.

    A socket's own timeout is for each read, so a receiver that trickles would never reach it.
    """

    def __init__(self, seconds: float) -> None:
        self._ends_at = monotonic() + seconds
        self._watched: list[tuple[socket, Timer]] = []

    @property
    def has_passed(self) -> bool:
        return monotonic() >= self._ends_at

    def watch(self, connected: socket) -> None:
        duplicate = connected.dup()  # starting TLS detaches the original
        timer = Timer(self._ends_at - monotonic(), _shut_down, [duplicate])
        self._watched.append((duplicate, timer))
        timer.start()

    def cancel(self) -> None:
        for duplicate, timer in self._watched:
            timer.cancel()
            timer.join()
            duplicate.close()


def _shut_down(connected: socket) -> None:
    with suppress(OSError):  # the receiver has closed it already
        connected.shutdown(SHUT_RDWR)


class _Connection(HTTPConnection):
    """An HTTP connection that its deadline shuts down."""

    deadline: _Deadline

    def connect(self) -> None:
        super().connect()
        self.deadline.watch(self.sock)


class _SecureConnection(HTTPSConnection, _Connection):
    """The same for HTTPS. With its bases in this order, the deadline covers the handshake too."""


class _Handler(AbstractHTTPHandler):
    """Opens HTTP and HTTPS connections that end at a deadline."""

    http_request = https_request = AbstractHTTPHandler.do_request_

    def __init__(self, deadline: _Deadline) -> None:
        super().__init__()
        self._deadline = deadline

    def http_open(self, request: Request) -> HTTPResponse:
        return self.do_open(partial(self._connection, _Connection), request)

    def https_open(self, request: Request) -> HTTPResponse:
        return self.do_open(partial(self._connection, _SecureConnection), request)

    def _connection(self, kind: type[_Connection], host: str, **options: Any) -> HTTPConnection:
        connection = kind(host, **options)
        connection.deadline = self._deadline
        return connection
