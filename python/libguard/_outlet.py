"""Receives what libguard has to say, in this process and in its children, and shows it in the notebook."""

import contextlib
import contextvars
import json
import os
import select
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

_LONGEST_MESSAGE = 1 << 20


def _received(source: socket.socket) -> Iterator[str]:
    with contextlib.suppress(BlockingIOError):
        while True:
            yield source.recv(_LONGEST_MESSAGE).decode(errors="replace")


class Outlet:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._pid = os.getpid()
        self._reader, self._writer = socket.socketpair(type=socket.SOCK_DGRAM)
        self._inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._reader.setblocking(False)
        self._inbox.setblocking(False)
        self._lock = threading.RLock()
        self._shown: set[str] = set()
        self._is_closed = False
        self.follow_cell()
        # A cell that hangs never ends, and that is when its report is needed most.
        self._thread = threading.Thread(target=self._listen, name="libguard", daemon=True)
        self._thread.start()

    @property
    def descriptors(self) -> tuple[int, int]:
        """This process and its forks write to the first. The library gives the second an address for the others."""
        return self._writer.fileno(), self._inbox.fileno()

    def follow_cell(self) -> None:
        """Sends output to the cell that is beginning. Like its traceback, a report gets past %%capture."""
        self._publisher = self._shell.display_pub
        # Without it, ipykernel may give a thread's output to the cell that started the thread.
        self._context = contextvars.copy_context()

    def _listen(self) -> None:
        waiting = select.poll()
        waiting.register(self._reader, select.POLLIN)
        waiting.register(self._inbox, select.POLLIN)
        while not self._is_closed:
            waiting.poll()
            self._context.run(self.show_waiting)

    def show_waiting(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            for message in [*_received(self._reader), *_received(self._inbox)]:
                if message.startswith("{"):
                    self.show(json.loads(message))
                elif message:
                    print(message, end="", file=sys.stderr, flush=True)

    def show(self, report: dict[str, Any]) -> None:
        with self._lock:
            if report["id"] not in self._shown:
                self._shown.add(report["id"])
                self._publisher.publish({"text/plain": report["text"], "text/html": report["html"]})

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._is_closed = True
            self._writer.send(b"")
            self._thread.join()
            self.show_waiting()
        self._inbox.close()
        self._reader.close()
        self._writer.close()
