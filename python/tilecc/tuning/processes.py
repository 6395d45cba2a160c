"""Workers on this machine.

A process that has used CUDA cannot fork one that does, and a new interpreter takes seconds to import PyTorch. So one
server process imports it, never touches a GPU, and forks a worker for each socket that it is handed. It lasts as long
as the process that started it. `multiprocessing` has such a server too, but it runs the user's script again in each
worker.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
from typing import Any, NoReturn

from tilecc.tuning.bench import Station

_SERVER = "import sys; sys.path[:] = sys.argv[3:]; from tilecc.tuning.processes import serve; serve(*sys.argv[1:3])"
_SECONDS_TO_END = 30


@functools.cache
def _start_server(library: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-c", _SERVER, str(theirs.fileno()), library, *map(str, sys.path)]
        # In a session of its own, Ctrl-C reaches only the user's process, which then ends the workers.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
        )
    return process, ours


def server(on_gpu: bool) -> socket.socket:
    """Starts it if need be, and does not wait for it."""
    library = "torch" if on_gpu else "numpy"
    if _start_server(library)[0].poll() is not None:
        _start_server.cache_clear()
    return _start_server(library)[1]


class ProcessWorker:
    """A `Station` at the other end of a socket."""

    def __init__(self, on_gpu: bool) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(server(on_gpu), [b"+"], [theirs.fileno()])
        self.reader = self.socket.makefile("rb")
        self.pid: int | None = None  # while the process is known to live

    def _exchange(self, message: Any, timeout: float | None) -> Any:
        try:
            self.socket.settimeout(None)
            self.socket.sendall(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            self.socket.settimeout(timeout)
            return pickle.load(self.reader)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            self.pid = None
            raise EOFError from None

    def perform(self, timeout: float | None, step: str, *arguments: Any) -> Any:
        if self.pid is None:
            self.pid = self._exchange((dict(os.environ), os.getcwd()), None)
        return self._exchange((step, *arguments), timeout)

    def stop(self) -> None:
        """Waits until it has gone, so that a kernel that hangs is off the GPU before the next is timed."""
        pid, self.pid = self.pid, None
        with contextlib.suppress(OSError), self.socket:
            if pid is not None:
                os.kill(pid, signal.SIGKILL)
                self.socket.settimeout(_SECONDS_TO_END)
                while self.socket.recv(1 << 16):
                    continue
            self.socket.shutdown(socket.SHUT_RDWR)
        self.reader.close()


# ---- In the server and its workers ----


def _end_with_peer(descriptor: int) -> NoReturn:
    """So that no kernel is left spinning on the GPU if the user's process is killed."""
    watch = select.poll()
    watch.register(descriptor, select.POLLRDHUP)
    watch.poll()
    os._exit(0)


def _work(descriptor: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_end_with_peer, args=(descriptor,), daemon=True).start()
    stream, station = socket.socket(fileno=descriptor).makefile("rwb"), Station()
    environment, folder = pickle.load(stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    answer: Any = os.getpid()
    while True:
        pickle.dump(answer, stream, pickle.HIGHEST_PROTOCOL)
        stream.flush()
        answer = station.perform(*pickle.load(stream))


def serve(descriptor: str, library: str) -> NoReturn:
    """The server's whole life."""
    requests = socket.socket(fileno=int(descriptor))
    importlib.import_module(library)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # workers that end are reaped
    while received := socket.recv_fds(requests, 1, 1)[1]:
        if os.fork() == 0:
            try:
                requests.close()
                _work(received[0])
            finally:
                os._exit(0)
        os.close(received[0])
    os._exit(0)
