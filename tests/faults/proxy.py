"""A loopback proxy that can stop forwarding, as a dead network does."""

import selectors
import socket
import threading
from contextlib import suppress


class Proxy:
    """After `hang`, every connection old or new is silent for good; `resume` frees later ones."""

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._peers = {}
        self._silent = set()
        self._hung = self._closed = False
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    @property
    def connections(self):
        return len(self._peers) // 2

    def hang(self):
        self._hung = True
        self._silent |= set(self._peers.copy())

    def resume(self):
        self._hung = False

    def _run(self):
        while not self._closed:
            for key, _ in self._selector.select(0.05):
                if key.fileobj is self._listener:
                    self._accept()
                elif key.fileobj in self._peers:
                    self._forward(key.fileobj)

    def _accept(self):
        client, server = self._listener.accept()[0], socket.create_connection(self._target)
        self._peers |= {client: server, server: client}
        for end in (client, server):
            self._selector.register(end, selectors.EVENT_READ)
            if self._hung:
                self._silent.add(end)

    def _forward(self, end):
        with suppress(OSError):
            if data := end.recv(65536):
                if end not in self._silent:
                    self._peers[end].sendall(data)
                return
        for each in (end, self._peers[end]):
            self._selector.unregister(each)
            del self._peers[each]
            each.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True
        self._thread.join()
        for each in (self._listener, self._selector, *self._peers):
            each.close()
