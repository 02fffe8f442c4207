"""The files that Fabric's programs read. JSON is YAML, so they are written as JSON."""

import json
from pathlib import Path

from fleettrust.ledger.fabric.local.layout import (
    DOMAIN,
    HOST,
    MSP_ID,
    ORDERER_DOMAIN,
    ORDERER_MSP_ID,
    Layout,
)

Tree = dict[str, object]

_ANY_PORT = f"{HOST}:0"
# The peer's external builder. A chaincode that runs as a service has nothing to build: pass on its address.
_BUILDER = {
    "detect": "exit 0",
    "build": 'cp "$1/connection.json" "$3"',
    "release": 'mkdir -p "$2/chaincode/server" && cp "$1/connection.json" "$2/chaincode/server"',
}


def write_config(layout: Layout) -> None:
    files = {
        "cryptogen": _keys(),
        "configtx": _channel(layout),
        "orderer": _orderer(layout),
        "core": _peer(layout),
    }
    for name, tree in files.items():
        text = json.dumps(tree, indent=2, default=str, ensure_ascii=False)
        (layout.folder / f"{name}.yaml").write_text(text, encoding="utf-8")
    scripts = layout.folder / "builder" / "bin"
    scripts.mkdir(parents=True, exist_ok=True)
    for name, command in _BUILDER.items():
        (scripts / name).write_text(f"#!/bin/sh\n{command}\n")
        (scripts / name).chmod(0o700)


def _keys() -> Tree:
    def organisation(name: str, domain: str, *hosts: str) -> Tree:
        nodes = [{"Hostname": host, "SANS": [HOST, "localhost"]} for host in hosts]
        return {"Name": name, "Domain": domain, "EnableNodeOUs": True, "Specs": nodes}

    return {
        "OrdererOrgs": [organisation(ORDERER_MSP_ID, ORDERER_DOMAIN, "orderer")],
        "PeerOrgs": [organisation(MSP_ID, DOMAIN, "peer", "chaincode") | {"Users": {"Count": 2}}],
    }


def _channel(layout: Layout) -> Tree:
    def organisation(msp_id: str, folder: Path) -> Tree:
        roles = {"Readers": "member", "Writers": "member", "Admins": "admin", "Endorsement": "peer"}
        policies = {
            name: {"Type": "Signature", "Rule": f"OR('{msp_id}.{role}')"} for name, role in roles.items()
        }
        return {"Name": msp_id, "ID": msp_id, "MSPDir": folder / "msp", "Policies": policies}

    def policies(**further: str) -> Tree:
        rules = {"Readers": "ANY Readers", "Writers": "ANY Writers", "Admins": "MAJORITY Admins", **further}
        return {name: {"Type": "ImplicitMeta", "Rule": rule} for name, rule in rules.items()}

    certificate = layout.orderer / "tls" / "server.crt"
    consenter = {"Host": HOST, "Port": layout.ports.orderer}
    endpoints = {"OrdererEndpoints": [f"{HOST}:{layout.ports.orderer}"]}
    orderer = {
        "OrdererType": "etcdraft",
        # Each transaction is a batch already, so it gets its block at once.
        "BatchSize": {"MaxMessageCount": 1, "AbsoluteMaxBytes": "20 MB", "PreferredMaxBytes": "2 MB"},
        "BatchTimeout": "10ms",
        "EtcdRaft": {
            "Consenters": [consenter | {"ClientTLSCert": certificate, "ServerTLSCert": certificate}],
            "Options": {"TickInterval": "50ms"},  # a lone orderer elects itself after a few ticks
        },
        "Organizations": [organisation(ORDERER_MSP_ID, layout.orderer_organisation) | endpoints],
        "Policies": policies(BlockValidation="ANY Writers"),
        "Capabilities": {"V2_0": True},
    }
    application = {
        "Organizations": [organisation(MSP_ID, layout.organisation)],
        "Policies": policies(Endorsement="MAJORITY Endorsement", LifecycleEndorsement="MAJORITY Endorsement"),
        "Capabilities": {"V2_5": True},
    }
    channel = {"Policies": policies(), "Capabilities": {"V2_0": True}}
    return {"Profiles": {"Local": channel | {"Orderer": orderer, "Application": application}}}


def _orderer(layout: Layout) -> Tree:
    folder, data = layout.orderer / "tls", layout.folder / "data" / "orderer"
    tls = {"Enabled": True, "PrivateKey": folder / "server.key", "Certificate": folder / "server.crt"}
    mutual_tls = tls | {"ClientAuthRequired": True, "ClientRootCAs": [folder / "ca.crt"]}
    return {
        "General": {
            "ListenAddress": HOST,
            "ListenPort": layout.ports.orderer,
            "TLS": tls | {"RootCAs": [folder / "ca.crt"]},
            "LocalMSPDir": layout.orderer / "msp",
            "LocalMSPID": ORDERER_MSP_ID,
        },
        "Admin": {"ListenAddress": f"{HOST}:{layout.ports.orderer_admin}", "TLS": mutual_tls},
        "Operations": {"ListenAddress": _ANY_PORT, "TLS": mutual_tls},
        "Metrics": {"Provider": "disabled"},
        "ChannelParticipation": {"Enabled": True, "MaxRequestBodySize": "1 MB"},
        "FileLedger": {"Location": data},
        "Consensus": {"WALDir": data / "wal", "SnapDir": data / "snapshots"},
    }


def _peer(layout: Layout) -> Tree:
    folder, data = layout.peer / "tls", layout.folder / "data" / "peer"
    address = f"{HOST}:{layout.ports.peer}"
    tls = {"enabled": True, "cert": {"file": folder / "server.crt"}, "key": {"file": folder / "server.key"}}
    mutual_tls = tls | {"clientAuthRequired": True, "clientRootCAs": {"files": [folder / "ca.crt"]}}
    peer = {
        "id": "peer",
        "address": address,
        "listenAddress": address,
        "chaincodeListenAddress": _ANY_PORT,
        "tls": tls | {"rootcert": {"file": folder / "ca.crt"}},
        "localMspId": MSP_ID,
        "mspConfigPath": layout.peer / "msp",
        "fileSystemPath": data,
        "BCCSP": {"Default": "SW", "SW": {"Hash": "SHA2", "Security": 256}},
        "gateway": {"enabled": True},
        "discovery": {"enabled": True, "authCacheEnabled": True, "authCacheMaxSize": 100},
        # The gateway finds no endorser without an external endpoint, not even its own peer.
        "gossip": {"externalEndpoint": address, "orgLeader": True, "useLeaderElection": False},
        # Left alone, a peer waits up to an hour between tries to reach an orderer that has gone.
        "deliveryclient": {"reConnectBackoffThreshold": "1s", "blockGossipEnabled": False},
        "handlers": {
            "authFilters": [{"name": name} for name in ("DefaultAuth", "ExpirationCheck", "TimeWindowCheck")],
            "endorsers": {"escc": {"name": "DefaultEndorsement"}},
            "validators": {"vscc": {"name": "DefaultValidation"}},
        },
        "authentication": {"timewindow": "15m"},
    }
    return {
        "peer": peer,
        "chaincode": {
            "externalBuilders": [{"name": "service", "path": layout.folder / "builder"}],
            "installTimeout": "60s",
            "system": {"_lifecycle": "enable", "cscc": "enable", "qscc": "enable"},
        },
        "ledger": {"state": {"stateDatabase": "goleveldb"}, "snapshots": {"rootDir": data / "snapshots"}},
        "operations": {"listenAddress": _ANY_PORT, "tls": mutual_tls},
        "metrics": {"provider": "disabled"},
    }
