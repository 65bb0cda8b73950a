"""A server in a process of its own, on a free port of loopback."""

import ctypes
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from tools.serving.protocol import Connection


class ServerProcess:
    """The command must print its address first. Leaving the `with` sends it SIGTERM."""

    def __init__(self, command: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        self._errors = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115
        self._connections: list[Connection] = []
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=env,
        )
        assert self.process.stdout is not None
        address = re.fullmatch(rb"serving on http://127\.0\.0\.1:(\d+)\n", self.process.stdout.readline())
        self.process.stdout.close()
        if address is None:
            self.stop()
            raise OSError(f"the server did not start:\n{self.log()}")
        self.port = int(address[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def connect(self) -> Connection:
        self._connections.append(connection := Connection(self.port))
        return connection

    def stop(self) -> int:
        for connection in self._connections:
            connection.close()
        self.process.terminate()
        try:
            return self.process.wait(120)
        finally:
            self.process.kill()

    def log(self) -> str:
        return Path(self._errors.name).read_text(errors="replace")

    def cpu_seconds(self) -> float:
        """Of all its threads, in the kernel too."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)) != 0:
            raise OSError(f"the server has ended:\n{self.log()}")
        return time.clock_gettime(clock.value)

    def resident_bytes(self) -> int:
        fields = Path(f"/proc/{self.process.pid}/status").read_text().split()
        return int(fields[fields.index("VmRSS:") + 1]) * 1024
