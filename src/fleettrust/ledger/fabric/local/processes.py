"""Running other programs: to their end, or as services that outlive this process."""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from fleettrust.errors import FleettrustError
from fleettrust.ledger.fabric.local.layout import HOST, is_free

Command = Sequence[str | Path]

_START_SECONDS = 60
_STOP_SECONDS = 10
_RUN_SECONDS = 600
_POLL_SECONDS = 0.02
# Left over from other work with Fabric, these would override the network's own files.
_FABRIC_VARIABLES = ("CORE_", "ORDERER_", "FABRIC_", "CONFIGTX_", "CHAINCODE_")


def run(command: Command, folder: Path, variables: Mapping[str, str] | None = None) -> str:
    name = " ".join([Path(command[0]).name, *(str(word) for word in command[1:4])])
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=_environment(variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_RUN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise FleettrustError(f"`{name}` did not finish in {_RUN_SECONDS} seconds") from None
    if done.returncode:
        raise FleettrustError(f"`{name}` failed:\n{_last_lines(done.stdout + done.stderr)}")
    return done.stdout


@dataclass(frozen=True)
class Service:
    name: str
    folder: Path
    port: int

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}.log"

    def process(self) -> psutil.Process | None:
        """The running service. Its working folder tells it from a stranger that got the same id later."""
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            process = psutil.Process(int(self._pid_file.read_text()))
            if self._workplace.samefile(process.cwd()) and os.getsid(process.pid) == process.pid:
                return process
        return None

    def start(self, command: Command, variables: Mapping[str, str]) -> None:
        """Start the service, and wait until it listens."""
        if not is_free(self.port):
            raise FleettrustError(
                f"Port {self.port}, which the local Fabric {self.name} was given, is in use",
                "Stop the program that listens there",
            )
        self._workplace.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            child = subprocess.Popen(
                command,
                cwd=self._workplace,
                env=_environment(variables),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._pid_file.write_text(str(child.pid))
        threading.Thread(target=child.wait, daemon=True).start()  # leaves no zombie in a long-lived parent
        deadline = time.monotonic() + _START_SECONDS
        while not self._listens():
            if child.returncode is not None or time.monotonic() > deadline:
                child.kill()
                said = _last_lines(self.log.read_text(errors="replace"))
                raise FleettrustError(f"The local Fabric {self.name} did not start. {self.log} ends:\n{said}")
            time.sleep(_POLL_SECONDS)

    def stop(self, patience: float = _STOP_SECONDS) -> None:
        """Ask the service to end, and kill it after `patience` seconds."""
        if process := self.process():
            deadline = time.monotonic() + patience
            with suppress(psutil.NoSuchProcess):
                if patience:
                    process.terminate()
                # A dying process keeps its port and its locks until its last thread has gone.
                while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    if time.monotonic() >= deadline:
                        process.kill()
                    time.sleep(_POLL_SECONDS)
        self._pid_file.unlink(missing_ok=True)

    @property
    def _workplace(self) -> Path:
        return self.folder / "run" / self.name

    @property
    def _pid_file(self) -> Path:
        return self._workplace / "pid"

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FABRIC_VARIABLES)}
    return {**inherited, **variables}


def _last_lines(text: str) -> str:
    return "\n".join(line[:400] for line in text.strip().splitlines()[-8:])
