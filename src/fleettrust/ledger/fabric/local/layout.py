"""The local network's names, ports and files."""

import random
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec

from fleettrust.errors import FleettrustError
from fleettrust.ledger.fabric.settings import FabricSettings

HOST = "127.0.0.1"
CHANNEL = "fleettrust"
CHAINCODE = "fleettrust"
MSP_ID = "FleetMSP"
ORDERER_MSP_ID = "OrdererMSP"
DOMAIN = "fleet.localhost"
ORDERER_DOMAIN = "order.localhost"
ADMIN = f"Admin@{DOMAIN}"
WRITER = f"User1@{DOMAIN}"
READER = f"User2@{DOMAIN}"

# Below the range from which systems give ports to outgoing connections.
_PORTS = range(20000, 32000)


class Ports(msgspec.Struct, frozen=True):
    orderer: int
    peer: int
    chaincode: int
    orderer_admin: int

    @classmethod
    def free(cls) -> "Ports":
        found = list(islice(_free_ports(), len(cls.__struct_fields__)))
        if len(found) < len(cls.__struct_fields__):
            raise FleettrustError(f"Cannot listen on {HOST}")
        return cls(*found)


@dataclass(frozen=True)
class Layout:
    folder: Path
    ports: Ports

    @property
    def organisation(self) -> Path:
        return self.folder / "keys" / "peerOrganizations" / DOMAIN

    @property
    def orderer_organisation(self) -> Path:
        return self.folder / "keys" / "ordererOrganizations" / ORDERER_DOMAIN

    @property
    def peer(self) -> Path:
        return self.organisation / "peers" / f"peer.{DOMAIN}"

    @property
    def chaincode(self) -> Path:
        return self.organisation / "peers" / f"chaincode.{DOMAIN}"

    @property
    def orderer(self) -> Path:
        return self.orderer_organisation / "orderers" / f"orderer.{ORDERER_DOMAIN}"

    def user(self, name: str) -> Path:
        return self.organisation / "users" / name

    def settings(self, user: str) -> FabricSettings:
        return FabricSettings(
            peer=f"{HOST}:{self.ports.peer}",
            tls_ca=str(self.peer / "tls" / "ca.crt"),
            msp_id=MSP_ID,
            msp=str(self.user(user) / "msp"),
            channel=CHANNEL,
            chaincode=CHAINCODE,
        )


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def _free_ports() -> Iterator[int]:
    return filter(is_free, random.SystemRandom().sample(_PORTS, 100))
