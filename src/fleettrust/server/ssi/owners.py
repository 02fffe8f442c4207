"""Registering the people and organisations who may pair devices."""

from fleettrust.errors import InvalidInput, NotFound
from fleettrust.identity.did import key_id
from fleettrust.identity.signer import SeedSigner
from fleettrust.server.deployment import Deployment, Trusted
from fleettrust.server.store.parties import Party, read_parties, write_party


def add_owner(deployment: Deployment, name: str, *, by: str) -> Party:
    """Register an owner with a new key, kept in the home."""
    if not name.strip() or len(name) > 200:
        raise InvalidInput("An owner's name has 1 to 200 characters")
    signer = SeedSigner()
    with deployment.change(by) as change:
        if any(party.name == name for party in read_parties(change.connection)):
            raise InvalidInput(f"The name {name!r} is taken")
        owner = Party(name, signer.did, "owner", {key_id(signer.did): signer.public_key}, change.now)
        deployment.home.keep(signer)
        write_party(change.connection, owner)
        change.trust_changed()
        change.record("owner", f"owner {name} was added", evidence={"owner": owner.did})
    return owner


def find_owner(trusted: Trusted, reference: str | None) -> Party:
    """By name or DID. With no reference, the only owner."""
    owners = list(trusted.owners.values())
    matching = [owner for owner in owners if reference in (None, owner.name, owner.did)]
    names = ", ".join(owner.name for owner in owners[:20]) or "none"
    if not matching:
        raise NotFound(f"There is no owner {reference!r}", f"The owners are: {names}.")
    if len(matching) > 1:
        raise InvalidInput(f"There are several owners: {names}", "Choose one with --owner.")
    return matching[0]
