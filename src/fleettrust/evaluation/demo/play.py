"""The demo's scenes, in order."""

import msgspec

from fleettrust.evaluation.demo import onboarding
from fleettrust.evaluation.fleet import paper_fleet
from fleettrust.protocol.messages import Telemetry
from fleettrust.server.ledger.verification import Verified, verify_ledger
from fleettrust.server.runtime import Server


class Played(msgspec.Struct):
    home: str
    devices: list[onboarding.Onboarded]
    refused: list[onboarding.Turned]
    latency_ms: dict[str, float]
    ledger: Verified


def play(server: Server, telemetry: Telemetry) -> Played:
    deployment = server.deployment
    fleet = paper_fleet(deployment)
    devices = [onboarding.onboard_this_machine(deployment, telemetry), *onboarding.onboard_fleet(fleet)]
    latency = server.activity.median_milliseconds() | onboarding.end_to_end(devices)
    refused = [onboarding.try_uninvited(deployment), onboarding.try_replay(fleet[0])]
    return Played(str(deployment.home.path), devices, refused, latency, verify_ledger(deployment))
