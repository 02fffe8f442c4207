"""Fabric's own programs, and the steps of a network's creation that they carry out."""

import os
import shutil
from pathlib import Path

from fleettrust.errors import FleettrustError, InvalidInput
from fleettrust.ledger.fabric.local import chaincode
from fleettrust.ledger.fabric.local.layout import ADMIN, CHAINCODE, CHANNEL, HOST, Layout
from fleettrust.ledger.fabric.local.processes import run

_PROGRAMS = ("configtxgen", "cryptogen", "orderer", "osnadmin", "peer")
_GENESIS = "genesis.block"


def find_programs(folder: Path | None) -> Path:
    """The folder with Fabric's programs: the one given, or FABRIC_BIN."""
    remedy = "Set FABRIC_BIN to the bin folder of Hyperledger Fabric's release archive, version 3.1"
    if not (given := folder or os.environ.get("FABRIC_BIN")):
        raise InvalidInput("Fabric's programs were not found", remedy)
    folder = Path(given).expanduser().resolve()
    if missing := [name for name in _PROGRAMS if not shutil.which(folder / name)]:
        raise InvalidInput(f"{folder} lacks Fabric's {', '.join(missing)}", remedy)
    return folder


class Tools:
    def __init__(self, programs: Path, layout: Layout) -> None:
        self._programs = programs
        self._layout = layout

    def make_keys_and_genesis(self) -> None:
        self._run("cryptogen", "generate", "--config=cryptogen.yaml", "--output=keys")
        self._run("configtxgen", "-profile=Local", f"-channelID={CHANNEL}", f"-outputBlock={_GENESIS}")

    def join_channel(self) -> None:
        tls = self._layout.orderer / "tls"
        answer = self._run(
            "osnadmin",
            "channel",
            "join",
            f"--channelID={CHANNEL}",
            f"--config-block={_GENESIS}",
            f"--orderer-address={HOST}:{self._layout.ports.orderer_admin}",
            f"--ca-file={tls / 'ca.crt'}",
            f"--client-cert={tls / 'server.crt'}",
            f"--client-key={tls / 'server.key'}",
        )
        if not answer.startswith("Status: 201"):  # osnadmin exits with 0 whatever the orderer says
            raise FleettrustError(f"The orderer did not create the channel: {answer}")
        self._run("peer", "channel", "join", f"--blockpath={_GENESIS}")

    def deploy_chaincode(self) -> None:
        lifecycle = ("peer", "lifecycle", "chaincode")
        definition = (
            f"--channelID={CHANNEL}",
            f"--name={CHAINCODE}",
            "--version=1",
            "--sequence=1",
            f"--orderer={HOST}:{self._layout.ports.orderer}",
            "--tls",
            f"--cafile={self._layout.orderer / 'tls' / 'ca.crt'}",
        )
        self._run(*lifecycle, "install", str(chaincode.package_path(self._layout)))
        self._run(
            *lifecycle, "approveformyorg", *definition, f"--package-id={chaincode.package_id(self._layout)}"
        )
        self._run(*lifecycle, "commit", *definition)

    def _run(self, program: str, *arguments: str) -> str:
        folder = self._layout.folder
        variables = {
            "FABRIC_CFG_PATH": str(folder),
            "CORE_PEER_MSPCONFIGPATH": str(self._layout.user(ADMIN) / "msp"),
        }
        return run([self._programs / program, *arguments], folder, variables)
