"""What Fabric can answer besides being out of reach."""

from fleettrust.errors import FleettrustError, Unreachable


class Refused(FleettrustError):
    """Fabric answered, and said no. The same request will fail again until something is changed."""


class Forbidden(Refused):
    """The channel does not accept this identity, or it is not the log's writer."""


class Gap(Refused):
    """The batch starts after the end of the recorded log."""


class Fork(Refused):
    """The batch contradicts the recorded log."""


class Overlap(Refused):
    """The batch starts with entries that are already recorded, in batches that end elsewhere."""


class Conflict(Unreachable):
    """Another transaction changed what this one had read, so Fabric voided it."""
