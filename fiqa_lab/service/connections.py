"""Runs an application with the web server uvicorn, without letting connections pile up.

By itself, uvicorn keeps a connection open for ever if no whole request comes, and accepts more
until the process has no file descriptors left. Here idle connections are closed after a while. And
if too many are open, each new one takes the place of the one that has been silent the longest.
"""

import asyncio
import itertools
import socket
import sys
import time
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

#: The most connections that are open at once, if the system allows that many.
MAX_CONNECTIONS = 1000
#: How many file descriptors are left for files, and for connections that are being closed.
SPARE_DESCRIPTORS = 64
#: How many seconds a client has for the TLS handshake, and then for each request's headers.
IDLE_SECONDS = 10
#: How many seconds a client has to fetch an answer that has been written.
FETCH_SECONDS = 60
SWEEP_SECONDS = 1  # how often idle connections are sought
RETRY_SECONDS = 0.1  # the pause after the system has failed to accept a connection
SHUTDOWN_SECONDS = 10  # how long requests in progress may take to finish after Ctrl-C
BACKLOG = 4096  # how many connections may wait to be accepted
ACCEPTS_AT_ONCE = 8  # how many are accepted before the open ones have their turn
READ_BYTES = 1 << 16  # the most that one read takes; every connection may hold a few such


class _Connection(H11Protocol):
    """One client's connection, which also knows how long it has been waiting for that client.

    Attributes:
        last_used: When the connection was made or last had a request, by ``time.monotonic``.
    """

    def __init__(self, server: "GuardedServer") -> None:
        super().__init__(server.config, server.server_state, server.lifespan.state)
        self._open = server.open_connections
        self.last_used = time.monotonic()
        self.closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        if self in self._open:
            self._open.move_to_end(self)
        super().data_received(data)

    def on_response_complete(self) -> None:
        self.last_used = time.monotonic()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        super().connection_lost(exc)

    def has_request(self) -> bool:
        """Returns whether a request is arriving or being worked on, by a client that reads."""
        return bool(self.cycle) and not (self.cycle.response_complete or self.flow.write_paused)

    def is_owed_an_answer(self) -> bool:
        """Returns whether the client has sent a whole request, and now waits for us."""
        return self.has_request() and not self.cycle.more_body


class GuardedServer(uvicorn.Server):
    """A uvicorn server that accepts connections itself, so as to limit their number.

    Args:
        app: The application.
        listener: A socket that listens.
        certificate: A PEM file, for HTTPS.
        private_key: The certificate's key, if that is in another file.

    Attributes:
        open_connections: Each connection, the most silent first, with the task that holds it open.
            Cancelling the task closes it.
    """

    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        certificate: Path | None = None,
        private_key: Path | None = None,
    ) -> None:
        config = uvicorn.Config(
            app,
            loop="asyncio",
            ws="none",
            log_level="error",  # it warns of each malformed request, which would flood the log
            access_log=False,
            server_header=False,
            ssl_certfile=certificate,
            ssl_keyfile=private_key,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self._listener = listener
        self.open_connections: OrderedDict[_Connection, asyncio.Task[None]] = OrderedDict()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Starts the application, with no socket for uvicorn to accept connections on."""
        await super().startup(sockets=[])

    async def main_loop(self) -> None:
        """Accepts connections and closes idle ones, until the server is told to stop."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._accept()), group.create_task(self._close_idle())]
            await super().main_loop()
            for task in tasks:
                task.cancel()
        self._listener.close()

    async def _accept(self) -> None:
        self._listener.listen(BACKLOG)
        self._listener.setblocking(False)
        for number in itertools.count(1):
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except ConnectionError:  # the client has left already
                continue
            except OSError:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            while len(self.open_connections) >= _most_connections():
                await self._close_most_silent()
            connection = _Connection(self)
            task = asyncio.create_task(self._hold_open(connection, client))
            self.open_connections[connection] = task
            if number % ACCEPTS_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def _hold_open(self, connection: _Connection, client: socket.socket) -> None:
        """Makes a socket into a connection, and returns once that is closed."""
        try:
            with suppress(OSError):  # a failed TLS handshake
                transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: connection, client, ssl=self.config.ssl
                )
                if hasattr(transport, "max_size"):  # a TLS transport has none
                    transport.max_size = READ_BYTES
                await connection.closed.wait()
        finally:
            self.open_connections.pop(connection, None)
            if connection.transport:
                connection.transport.abort()

    async def _close_most_silent(self) -> None:
        """Closes the connection that has been silent the longest, of those not owed an answer."""
        for connection, task in self.open_connections.items():
            if not connection.is_owed_an_answer():
                task.cancel()
                del self.open_connections[connection]
                return
        await asyncio.sleep(RETRY_SECONDS)

    async def _close_idle(self) -> None:
        """Keeps closing the connections that have gone too long without a request."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            now = time.monotonic()
            for connection, task in self.open_connections.items():
                if connection.has_request():
                    connection.last_used = now
                elif now - connection.last_used > _patience(connection):
                    task.cancel()


def _patience(connection: _Connection) -> float:
    """Returns for how many seconds a connection may stay open without a request."""
    is_open = connection.transport and not connection.closed.is_set()
    is_fetching = is_open and connection.transport.get_write_buffer_size()
    return FETCH_SECONDS if is_fetching else IDLE_SECONDS


def _most_connections() -> int:
    """Returns ``MAX_CONNECTIONS``, or fewer if the process may not open that many files."""
    if sys.platform == "win32":  # which has no such limit on sockets
        return MAX_CONNECTIONS
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return max(1, min(MAX_CONNECTIONS, limit - SPARE_DESCRIPTORS))
