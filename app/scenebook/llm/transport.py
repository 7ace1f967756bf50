"""The SDK's clients for one endpoint, and the sending of calls through them."""

import asyncio
import threading
from typing import Any

import openai

from scenebook.llm.call import ModelCall
from scenebook.llm.endpoint import Endpoint
from scenebook.llm.reply import Reply


class Transport:
    """Sends calls to one endpoint. It holds one sync SDK client, and one for each event loop."""

    def __init__(self, endpoint: Endpoint, timeout: float, retries: int) -> None:
        self.endpoint = endpoint
        self.timeout = timeout if timeout < threading.TIMEOUT_MAX else None
        self._retries = retries
        self._lock = threading.Lock()
        self._blocking: Any = None
        self._by_loop: dict[asyncio.AbstractEventLoop, Any] = {}

    def send(self, call: ModelCall) -> Reply:
        """Send a call, with any re-asks, and return its reply."""
        create = self.sdk().chat.completions.create
        with call.running():
            while not call.done:
                with call.exchanging(), call.traced():
                    call.take(create(**call.arguments()))
                call.conclude()
        return call.reply

    async def asend(self, call: ModelCall) -> Reply:
        """The async form of `send`."""
        create = self.async_sdk().chat.completions.create
        with call.running():
            while not call.done:
                with call.exchanging(), call.traced():
                    call.take(await create(**call.arguments()))
                call.conclude()
        return call.reply

    def sdk(self) -> Any:
        """Return the sync SDK client, which is made on first use."""
        with self._lock:
            self._blocking = self._blocking or openai.OpenAI(**self._options())
            return self._blocking

    def async_sdk(self) -> Any:
        """Return the running event loop's SDK client, which is made on first use.

        Connections belong to the loop that opened them, and each `asyncio.run` has a new loop.
        """
        loop = asyncio.get_running_loop()
        with self._lock:
            if loop not in self._by_loop:
                self._by_loop = {
                    other: sdk for other, sdk in self._by_loop.items() if not other.is_closed()
                }
                # The SDK's own HTTP client would try to close itself on whichever loop is running.
                http = openai.DefaultAsyncHttpxClient()
                self._by_loop[loop] = openai.AsyncOpenAI(**self._options(), http_client=http)
            return self._by_loop[loop]

    def close(self) -> None:
        """Close the sync SDK client's connections."""
        with self._lock:
            sdk, self._blocking = self._blocking, None
        if sdk is not None:
            sdk.close()

    async def release_loop(self) -> None:
        """Close the connections of the running event loop's SDK client."""
        with self._lock:
            sdk = self._by_loop.pop(asyncio.get_running_loop(), None)
        if sdk is not None:
            await sdk.close()

    def _options(self) -> dict[str, Any]:
        """Return the arguments of an SDK client for this endpoint.

        Key and headers are always given, or the SDK would send OpenAI's to any URL.
        """
        key = self.endpoint.key or "none"
        headers: dict[str, Any] = {
            name: f"Bearer {key}" if name.lower() == "authorization" else openai.Omit()
            for name in self.endpoint.withheld_headers()
        }
        return {
            "base_url": self.endpoint.url,
            "api_key": key,
            "default_headers": headers,
            "timeout": self.timeout,
            "max_retries": self._retries,
        }
