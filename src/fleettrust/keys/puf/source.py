"""Where SRAM read-outs come from: a file, a device node, a folder or a command."""

import shlex
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from fleettrust.errors import InvalidInput
from fleettrust.keys.puf.extractor import MOST_BYTES, MOST_READOUTS
from fleettrust.keys.settings import RootSettings

_READS = 5
_COMMAND_SECONDS = 60


def readouts(settings: RootSettings) -> Iterator[bytes]:
    """A folder's files, newest first, or five reads of any other source. Each is taken when asked for."""
    if bool(settings.puf_source) == bool(settings.puf_command):
        raise InvalidInput(
            "The root puf needs one source of SRAM read-outs", "Give either --puf-source or --puf-command."
        )
    origin = settings.puf_source or settings.puf_command
    try:
        if settings.puf_command:
            yield from (_raw(_run(origin), origin) for _ in range(_READS))
        else:
            yield from (_raw(_read(file), str(file)) for file in _files(Path(origin).expanduser()))
    except OSError as error:
        raise InvalidInput(
            f"The SRAM source {error.filename or origin} cannot be read: {error.strerror}",
            "Check its name and permissions.",
        ) from None


def _files(source: Path) -> list[Path]:
    if source.is_fifo():
        raise InvalidInput(
            f"{source} is a pipe, and the read-out is needed each time that the device signs",
            "Save it in a file on a RAM file system, or use --puf-command.",
        )
    if not source.is_dir():
        return [source] * _READS
    files = [file for file in source.iterdir() if file.is_file() and not file.name.startswith(".")]
    if not files:
        raise InvalidInput(f"The folder {source} holds no SRAM read-out", "Put this power-up's in it.")
    return sorted(files, key=lambda file: (file.stat().st_mtime_ns, file.name), reverse=True)[:MOST_READOUTS]


def _read(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(MOST_BYTES)


def _run(command: str) -> bytes:
    """What `command` prints. It goes through a pipe, so the pattern never touches a disk."""
    remedy = "Run it by hand: it must print one read-out as raw bytes. No shell is involved."
    try:
        process = subprocess.Popen(
            shlex.split(command) or [command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
    except ValueError as error:
        raise InvalidInput(f"The command {command!r} is malformed: {error}", remedy) from None
    with process:
        assert process.stdout is not None
        watchdog = threading.Timer(_COMMAND_SECONDS, process.kill)
        watchdog.start()
        try:
            readout = process.stdout.read(MOST_BYTES)
            if len(readout) < MOST_BYTES and process.wait() != 0:
                raise InvalidInput(
                    f"The command {command!r} failed or ran over {_COMMAND_SECONDS} s "
                    f"(status {process.returncode})",
                    remedy,
                )
        finally:
            watchdog.cancel()
            process.kill()
    return readout


def _raw(readout: bytes, origin: str) -> bytes:
    if readout.isascii() and "".join(readout.decode().split()).isprintable() and readout:
        raise InvalidInput(
            f"{origin} gives text, and an SRAM read-out is raw bytes",
            "Convert a hex dump with `xxd -r -p`, and keep other files out of a folder of read-outs.",
        )
    return readout
