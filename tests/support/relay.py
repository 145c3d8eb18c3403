"""A TCP relay on loopback that can swallow a connection: it stays open at both ends, and nothing more gets through."""

import socket
import threading
from contextlib import suppress


class _Connection:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.swallowed = self.client_left = False


class Relay:
    """Use it in `with`. Connect to `port` in place of `target_port`."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._connections, self._traps, self._lock = [], [], threading.Lock()
        self.swallowed = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in (self._listener, *(end for both in self._connections for end in (both.client, both.server))):
            _close(each)

    def url_for(self, url):
        return url.replace(f":{self._target_port}/", f":{self.port}/")

    @property
    def open_clients(self):
        return sum(not each.client_left for each in self._connections)

    def swallow_open_connections(self):
        for each in list(self._connections):
            if not (each.swallowed or each.client_left):
                self._swallow(each)

    def swallow_at(self, sent=b"", *, delivered=False):
        """Swallows the next connection whose client sends these bytes. They reach the server only if `delivered`."""
        self._traps.append((sent, delivered))

    def _swallow(self, connection):
        connection.swallowed = True
        self.swallowed += 1

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    both = _Connection(client, socket.create_connection(("127.0.0.1", self._target_port)))
                except OSError:
                    client.close()
                    continue
                self._connections.append(both)
                for ends in ((both.client, both.server), (both.server, both.client)):
                    threading.Thread(target=self._carry, args=(both, *ends), daemon=True).start()

    def _carry(self, connection, source, target):
        with suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if not connection.swallowed and (source is connection.server or self._lets_pass(connection, data)):
                    target.sendall(data)
        connection.client_left |= source is connection.client
        _close(source)
        if not connection.swallowed:
            _close(target)

    def _lets_pass(self, connection, data):
        with self._lock:
            for sent, delivered in self._traps:
                if sent in data:
                    self._traps.remove((sent, delivered))
                    self._swallow(connection)
                    return delivered
        return True


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)  # wakes a thread that waits on it
    end.close()
