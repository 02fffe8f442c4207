import os

import psutil

from fleettrust.device import telemetry


def test_this_machine_is_measured():
    measured = telemetry.measure(count=2, seconds=0.01)
    assert [0 <= reading.cpu <= 1 and 0 < reading.ram <= 1 for reading in measured.readings] == [True, True]


def test_what_cannot_be_measured_is_left_out(monkeypatch, tmp_path):
    def denied():
        raise psutil.AccessDenied

    reproducible = tmp_path / "os-release"
    reproducible.touch()
    os.utime(reproducible, (1, 1))
    monkeypatch.setattr(psutil, "virtual_memory", denied)
    monkeypatch.setattr(telemetry, "_packet_counters", lambda: (0, 0))
    monkeypatch.setattr(telemetry, "_OS_FILES", [reproducible])
    monkeypatch.setattr(telemetry, "_PACKAGE_FILES", [tmp_path / "absent"])
    measured = telemetry.measure(count=1, seconds=0)
    assert (measured.readings[0].ram, measured.readings[0].packet_loss) == (None, None)
    assert (measured.os_updated, measured.packages_updated) == (None, None)


def test_packet_loss_follows_the_counters(monkeypatch):
    counters = iter([(990, 10), (992, 12), (1070, 30), (5, 0)])
    monkeypatch.setattr(telemetry, "_packet_counters", lambda: next(counters))
    sensors = telemetry.Sensors()
    assert [sensors.read().packet_loss for _ in range(3)] == [0.01, 0.2, 0.2]
