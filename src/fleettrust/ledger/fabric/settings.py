"""The `[fabric]` section of config.toml."""

from pathlib import Path
from typing import Annotated, Self

import msgspec

from fleettrust.errors import InvalidInput

_FILES = ("tls_ca", "msp", "client_certificate", "client_key")


class FabricSettings(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    peer: str
    """The gateway peer, as host:port."""
    tls_ca: str
    """A PEM file with the CA of the peer's TLS certificate."""
    msp_id: str
    msp: str
    """The identity's MSP folder, with `signcerts` and `keystore` in it."""
    channel: str
    chaincode: str = "fleettrust"
    server_name: str | None = None
    """The name in the peer's TLS certificate, if that is not the host in `peer`."""
    client_certificate: str | None = None
    client_key: str | None = None
    log_msp_id: str | None = None
    """The organisation that writes the log, for a reader from another one."""
    deadline: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 10.0
    """Seconds that each call may take."""

    def __post_init__(self) -> None:
        host, _, port = self.address.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
            raise InvalidInput(f"The Fabric peer {self.peer!r} is not host:port, with TLS")
        if (self.client_certificate is None) != (self.client_key is None):
            raise InvalidInput(
                "Fabric's client_certificate and client_key go together", "Give both or neither"
            )

    @property
    def address(self) -> str:
        """`peer` without the scheme that connection profiles put before it."""
        return self.peer.removeprefix("grpcs://")

    @property
    def files(self) -> dict[str, str]:
        return {name: path for name in _FILES if (path := getattr(self, name)) is not None}

    def under(self, folder: Path) -> Self:
        """These settings with relative paths read from `folder`."""
        return msgspec.structs.replace(
            self, **{name: str(folder / Path(path).expanduser()) for name, path in self.files.items()}
        )
