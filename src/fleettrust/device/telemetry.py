"""Measuring this machine. What cannot be measured is left out."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from fleettrust.protocol.messages import Reading, Telemetry

# Files whose date is that of the OS release or image, and files that a package manager rewrites.
_OS_FILES = (
    "/etc/os-release",
    "/System/Library/CoreServices/SystemVersion.plist",
    "C:/Windows/System32/ntoskrnl.exe",
)
_PACKAGE_FILES = (
    "/var/lib/dpkg/status",
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/lib/rpm/Packages",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/Packages.db",
    "/lib/apk/db/installed",
    "/usr/lib/opkg/status",
    "/var/lib/opkg/status",
    "/var/lib/pacman/local",
    "/Library/Receipts/InstallHistory.plist",
    "C:/Windows/servicing/Packages",
)
_EARLIEST_BELIEVABLE = 946_684_800  # 2000; reproducible images date their files to 1970
_TCP_COUNTERS = Path("/proc/net/snmp")
_FEWEST_PACKETS = 100


class Sensors:
    """Each reading covers the time since the one before."""

    def __init__(self) -> None:
        self._packets = (0, 0)
        self._loss: float | None = None
        self.read()

    def read(self) -> Reading:
        cpu = ram = None
        with suppress(OSError, psutil.Error):
            cpu = round(psutil.cpu_percent() / 100, 3)
        with suppress(OSError, psutil.Error):
            ram = round(psutil.virtual_memory().percent / 100, 3)
        with suppress(OSError, psutil.Error, KeyError, ValueError):
            self._count_loss(*_packet_counters())
        return Reading(cpu, ram, self._loss)

    def _count_loss(self, sent: int, lost: int) -> None:
        """A handful of packets says little, so the last figure stands until there have been enough."""
        new_sent, new_lost = sent - self._packets[0], lost - self._packets[1]
        if new_sent < 0 or new_lost < 0:  # a counter wrapped
            self._packets = (sent, lost)
        elif new_sent + new_lost >= (1 if self._loss is None else _FEWEST_PACKETS):
            self._loss = round(new_lost / (new_sent + new_lost), 4)
            self._packets = (sent, lost)


def measure(count: int = 3, seconds: float = 0.15) -> Telemetry:
    sensors, readings = Sensors(), []
    for _ in range(count):
        time.sleep(seconds)  # CPU use is a rate, so it takes time to see
        readings.append(sensors.read())
    return with_dates(readings)


def with_dates(readings: Sequence[Reading]) -> Telemetry:
    return Telemetry(list(readings), _newest(_OS_FILES), _newest(_PACKAGE_FILES))


def _newest(paths: Iterable[str]) -> int | None:
    dates = []
    for path in paths:
        with suppress(OSError):
            dates.append(int(Path(path).stat().st_mtime))
    return max((date for date in dates if date >= _EARLIEST_BELIEVABLE), default=None)


def _packet_counters() -> tuple[int, int]:
    """Sent and lost: TCP's retransmissions where Linux counts them, or else the interfaces' errors."""
    if psutil.LINUX:
        names, values = (
            line.split() for line in _TCP_COUNTERS.read_text().splitlines() if line.startswith("Tcp:")
        )
        tcp = dict(zip(names, values, strict=True))
        return int(tcp["OutSegs"]), int(tcp["RetransSegs"])
    counters = psutil.net_io_counters()
    return (counters.packets_sent, counters.errout + counters.dropout) if counters else (0, 0)
