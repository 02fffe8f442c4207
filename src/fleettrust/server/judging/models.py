"""Making a model version and putting it to work."""

import msgspec
from sqlalchemy import func, select

from fleettrust.identity.encoding import digest
from fleettrust.scoring.policy import Policy
from fleettrust.scoring.trust import TrustModel
from fleettrust.server.deployment import Change, Deployment
from fleettrust.server.judging.decisions import rescore
from fleettrust.server.judging.model_versions import Recipe, read_recipe
from fleettrust.server.store import schema
from fleettrust.server.store.database import upsert
from fleettrust.server.store.log import read_head
from fleettrust.server.store.settings import read_setting, write_setting


def store_base(change: Change, base: TrustModel) -> str:
    content = base.to_bytes()
    upsert(change.connection, schema.model_bases, [{"digest": digest(content), "content": content}])
    return digest(content)


def activate(change: Change, recipe: Recipe, summary: str) -> int:
    """Store `recipe` as a new version, record it, and score the fleet with it."""
    version: int = change.connection.scalar(select(func.max(schema.models.c.version))) or 0
    version += 1
    encoded = msgspec.json.encode(recipe)
    row = {"version": version, "created_at": change.now, "summary": summary, "recipe": encoded.decode()}
    change.connection.execute(schema.models.insert(), row)
    change.head.model = version
    change.trust_changed()
    change.record("model", summary, evidence={"recipe": digest(encoded)}, model=version)
    rescore(change, change.devices.where(schema.devices.c.revoked_at.is_(None)), f"model version {version}")
    return version


def follow_policy(deployment: Deployment) -> None:
    """Make the first version, or a new one if the policy in the configuration has changed."""
    policy = deployment.config.policy
    with deployment.database.read() as connection:
        version = read_head(connection).model
        if version and read_setting(connection, "policy", Policy, policy) == policy:
            return
        before = read_recipe(connection, version) if version else None
    family = before.family if before else "xgboost"
    learns_policy = before is None or before.source == "policy"
    base = TrustModel.default(policy, base=family) if learns_policy else None
    with deployment.change() as change:
        write_setting(change.connection, "policy", policy)
        if before is None:
            assert base
            activate(
                change, Recipe(1, store_base(change, base), family, "policy", policy), "the default model"
            )
            return
        recipe = read_recipe(change.connection, change.head.model)
        stored = store_base(change, base) if base else recipe.base
        activate(change, msgspec.structs.replace(recipe, base=stored, policy=policy), "the policy changed")
