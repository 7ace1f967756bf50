"""Chooses the URL and the key for requests, and explains a request that fails.

Both come from the caller's code or environment, and never from a prompt.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from scenebook.errors import ScenebookError, did_you_mean
from scenebook.llm.presets import COMPATIBLE, PRESETS

_ADVICE = {
    404: "Check the model's name, and that the base URL ends where the API starts, usually /v1.",
    429: "Send fewer requests at once, or check your quota.",
}


class ModelError(ScenebookError):
    """The endpoint gave no whole reply.

    Attributes:
        status: The HTTP status if the endpoint refused the request, and otherwise None.
    """

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Endpoint:
    """A model server's `url`, `key` and `preset`. `shown` is the URL without any password."""

    def __init__(self, provider: str | None, base_url: str | None, api_key: str | None) -> None:
        provider = provider.lower() if provider else None
        if provider and provider not in PRESETS:
            raise ScenebookError(
                f"There is no provider {provider!r}.{did_you_mean(provider, PRESETS)} Use one of "
                f"{', '.join(PRESETS)}; for any other server, give only its base URL."
            )
        openai_like = provider in (None, "openai")
        configured = os.environ.get("OPENAI_BASE_URL", "").strip() if openai_like else ""
        self.url = (base_url or configured or PRESETS[provider or "openai"].base_url).strip()
        self.host, self.port, self.shown, password = _split_url(self.url)
        hosted = {name: preset.base_url for name, preset in PRESETS.items() if preset.hosted}
        known = next((name for name, url in hosted.items() if self._is_at(url)), None)
        if known and not self.shown.startswith("https:"):
            raise ScenebookError(f"{self.shown} would be sent its key unencrypted. Use https://.")
        self.provider = provider or known or "openai_compatible"
        self.preset = PRESETS.get(self.provider, COMPATIBLE)
        # Whether OPENAI_API_KEY and the SDK's other variables were set with this endpoint in mind.
        self._is_openai = openai_like and (
            known == "openai" or self.url.rstrip("/") == configured.rstrip("/")
        )
        if self._is_openai:
            self._key_variable: str | None = "OPENAI_API_KEY"
        else:
            self._key_variable = None if provider == "openai" else self.preset.key_variable
        self.key = (api_key or os.environ.get(self._key_variable or "", "")).strip()
        self._secrets = [secret for secret in (self.key, password) if len(secret) > 3]
        if not (self.key.isascii() and self.key.isprintable()):
            raise ScenebookError(f"The API key holds a character no key has. {self._key_advice()}")
        if known and not self.key:
            raise ScenebookError(
                f"There is no API key for {self.shown}. {self._key_advice()} For another endpoint, "
                f"set OPENAI_BASE_URL, or choose a provider: {', '.join(PRESETS)}."
            )

    def withheld_headers(self) -> list[str]:
        """Return the headers that the SDK would fill from variables meant for OpenAI."""
        if self._is_openai:
            return []
        lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
        custom = [line.partition(":")[0].strip() for line in lines if ":" in line]
        return ["OpenAI-Organization", "OpenAI-Project", *custom]

    def _is_at(self, url: str) -> bool:
        """Return whether this host is the URL's, or a region of it such as eu.api.openai.com."""
        return f".{self.host}".endswith(f".{urlsplit(url).hostname}")

    def _key_advice(self) -> str:
        """Return a sentence that says where this endpoint's key must be set."""
        if self._key_variable:
            return f"Set {self._key_variable}."
        return (
            "Pass api_key; or, with no provider or base URL given, set OPENAI_BASE_URL to this "
            "endpoint and OPENAI_API_KEY to its key."
        )

    def refusal(self, subject: str, body: Any, status: int | None, hint: str = "") -> ModelError:
        """Return a ModelError that quotes the endpoint's error `body`, with advice.

        `hint` is added if the request itself was at fault: a 400, a 404 or a 422.
        """
        said = " ".join(self._hide(_message_in(body)).split())[:500]
        advice = self._key_advice() if status in (401, 403) else _ADVICE.get(status or 0, "")
        if status in (400, 404, 422):
            advice = f"{advice} {hint}".strip()
            if "stream_options" in said:
                advice += " Leave it out with stream_options=None, or --set stream_options=null."
        reason = f"answered {status or 'with an error'}: {said.rstrip('.')}. {advice.strip()}"
        return self.error(subject, reason.rstrip(), status)

    def error(self, subject: str, reason: str, status: int | None = None) -> ModelError:
        """Return a ModelError that reads "SUBJECT: URL REASON", with any key hidden."""
        return ModelError(self._hide(f"{subject}: {self.shown} {reason}"), status=status)

    def _hide(self, text: str) -> str:
        """Return the text with the key and the URL's password replaced by stars."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    @contextmanager
    def explaining(self, subject: str, hint: str = "") -> Iterator[None]:
        """Turn the SDK's errors into ModelError, unchained, since a server may echo the key."""
        import openai

        try:
            yield
        except openai.APITimeoutError:
            raise self.error(subject, "did not answer in time. Raise the timeout.") from None
        except openai.APIConnectionError as error:
            reason = (
                f"cannot be reached, or hung up ({error.__cause__ or error}). "
                "Check the base URL, and that the server is running."
            )
            raise self.error(subject, reason) from None
        except openai.APIError as error:
            status: int | None = getattr(error, "status_code", None)
            raise self.refusal(subject, error.body or error.message, status, hint) from None
        except Exception as error:
            # In the middle of a stream, older SDKs let their HTTP library's errors through.
            if not type(error).__module__.startswith("httpx"):
                raise
            raise self.error(subject, f"hung up or fell silent ({error}). Try again.") from None

    @contextmanager
    def reading(self, subject: str) -> Iterator[None]:
        """Turn an error in reading a malformed response into ModelError.

        The SDK does not check a response's shape, so a wrong one fails only where it is read.
        """
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError):
            reason = "sent something that is not a reply of OpenAI's API. Check the base URL."
            raise self.error(subject, reason) from None


def _split_url(url: str) -> tuple[str, int, str, str]:
    """Return the host, the port, the URL as it may be shown, and any password in it."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
            port = parts.port or (443 if parts.scheme == "https" else 80)
            return parts.hostname, port, shown, parts.password or ""
    except ValueError:
        pass
    raise ScenebookError("The base URL is malformed. Write it like http://localhost:8000/v1.")


def _message_in(body: Any) -> str:
    """Return the message in an error response: its `message`, a page's title, or all of it."""
    if isinstance(body, dict) and body.get("message"):
        body = body["message"]
    said = str(body or "")
    if not re.match(r"\s*<(!doctype|html|head|body)\b", said, re.IGNORECASE):
        return said
    title = re.search(r"<(?:title|h1)>([^<]{1,200})<", said[:10_000], re.IGNORECASE)
    return title[1] if title else "a web page"  # a proxy's, in front of the model
