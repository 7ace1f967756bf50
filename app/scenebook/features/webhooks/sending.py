"""Posts one message, signed as Standard Webhooks."""

from base64 import b64encode
from concurrent.futures import Future
from datetime import UTC, datetime
from http.client import HTTPException, responses
from ssl import SSLError
from threading import Thread
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from sqlalchemy import Row

from scenebook.errors import needs_extra
from scenebook.features.webhooks.messages import Message, body_of

TIMEOUT_SECONDS = 10.0


class _NoRedirects(HTTPRedirectHandler):
    """Following one would turn the POST into a GET, and take that for a delivery."""

    def redirect_request(self, *_: Any) -> None:
        return None


def signer(secret: str) -> Any:
    with needs_extra("server", "A webhook"):
        from standardwebhooks import Webhook
    return Webhook(secret)


def send(message: Message, webhook: Row[Any]) -> str | None:
    """Why it was not delivered, if it was not, in words that give away nothing of the URL."""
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
    request = Request(parts._replace(netloc=host).geturl(), body.encode(), headers)
    # A socket's timeout is for each read, which a receiver that trickles would never reach.
    answer: Future[str | None] = Future()
    Thread(target=lambda: answer.set_result(_post(request)), daemon=True).start()
    try:
        return answer.result(TIMEOUT_SECONDS)
    except TimeoutError:
        return _no_answer()


def _post(request: Request) -> str | None:
    try:
        build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        return f"it answered {error.code} {responses.get(error.code, '')}".strip()
    except (OSError, HTTPException, ValueError) as error:
        match cause := getattr(error, "reason", error):
            case TimeoutError():
                return _no_answer()
            case SSLError():
                return f"TLS failed ({cause.reason})"
            case OSError() if cause.strerror:
                return f"it cannot be reached ({cause.strerror})"
        return f"it gave no valid answer ({type(error).__name__})"
    return None


def _no_answer() -> str:
    return f"it did not answer within {TIMEOUT_SECONDS:g} s"
