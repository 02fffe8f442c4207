"""The local network's guards, which need no Fabric."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from fleettrust.cli.main import main
from fleettrust.errors import FleettrustError
from fleettrust.ledger.fabric.local import chaincode
from fleettrust.ledger.fabric.local.layout import HOST, Ports, is_free
from fleettrust.ledger.fabric.local.network import LocalNetwork
from fleettrust.ledger.fabric.local.processes import Service, run


@pytest.fixture
def failing_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(chaincode, "build", lambda: None)
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("configtxgen", "cryptogen", "orderer", "osnadmin", "peer"):
        (folder / name).write_text("#!/bin/sh\necho out of entropy >&2; exit 1\n")
        (folder / name).chmod(0o700)
    return folder


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["up"], "Set FABRIC_BIN"),
        (["up", "--bin", "nowhere"], "lacks Fabric's configtxgen, cryptogen"),
        (["down"], "no local Fabric network"),
        (["status"], "no local Fabric network"),
    ],
)
def test_a_command_that_cannot_work_says_why_and_writes_nothing(tmp_path, words, cause):
    result = CliRunner(env={"FABRIC_BIN": None}).invoke(main, ["fabric", *words, "--home", str(tmp_path)])
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert cause in result.stderr


def test_a_failed_creation_gives_its_cause_and_starts_afresh(tmp_path, failing_programs):
    for _ in range(2):
        with pytest.raises(FleettrustError, match=r"(?s)cryptogen .*out of entropy"):
            LocalNetwork(tmp_path, failing_programs).up()


def test_a_folder_of_other_files_is_left_alone(tmp_path, failing_programs):
    theirs = tmp_path / "fabric" / "ca.pem"
    theirs.parent.mkdir()
    theirs.write_text("theirs")
    with pytest.raises(FleettrustError, match="holds other files"):
        LocalNetwork(tmp_path, failing_programs).up()
    assert list(theirs.parent.iterdir()) == [theirs]


def test_a_service_starts_and_stops(tmp_path):
    service = Service("peer", tmp_path, Ports.free().peer)
    listen = f"import signal, socket; s = socket.create_server(('{HOST}', {service.port})); signal.pause()"
    service.start([sys.executable, "-c", listen], {})
    assert service.process()
    service.stop()
    assert service.process() is None
    assert is_free(service.port)


def test_a_service_that_dies_is_quoted_and_its_id_is_not_trusted(tmp_path):
    service = Service("peer", tmp_path, Ports.free().peer)
    with pytest.raises(FleettrustError, match=r"(?s)did not start.*bad config"):
        service.start([sys.executable, "-c", "exit('bad config')"], {})

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        (tmp_path / "run" / "peer" / "pid").write_text(str(stranger.pid))
        service.stop()
        assert stranger.poll() is None


def test_variables_from_another_network_are_not_passed_on(tmp_path, monkeypatch):
    monkeypatch.setenv("CORE_PEER_ADDRESS", f"{HOST}:1")
    assert run(["sh", "-c", 'echo "[$CORE_PEER_ADDRESS]"'], tmp_path) == "[]\n"
