"""What an owner signs to claim a device."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from fleettrust.protocol.messages import Count, DeviceId, Did

PAIRING_TYPE = "fleettrust-pairing+jwt"
DEFAULT_PROFILE = "default"
DEFAULT_LEVEL = 2
ATTESTED_LEVEL = 5


class Terms(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What the owner says of the device. The device itself has no say in these."""

    profile: Annotated[str, Meta(min_length=1, max_length=64)] = DEFAULT_PROFILE
    level: Annotated[int, Meta(ge=1, lt=ATTESTED_LEVEL)] = DEFAULT_LEVEL
    name: Annotated[str, Meta(max_length=200)] = ""
    replaces: DeviceId | None = None
    """After a factory reset: the record that the new DID takes over, history and all."""
    simulated: bool = False


class Pairing(Struct, frozen=True, forbid_unknown_fields=True):
    v: Literal[1]
    aud: Did
    kind: Literal["device", "invitation", "manufacturer"]
    sub: Did
    """The DID of the device, of an invitation's single-use key, or of a maker who may name devices."""
    exp: Count
    terms: Terms
