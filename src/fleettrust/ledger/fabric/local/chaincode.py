"""Compiling the chaincode, and packaging its address for the peer."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from fleettrust.errors import FleettrustError
from fleettrust.ledger.fabric.local.layout import CHAINCODE, HOST, Layout
from fleettrust.ledger.fabric.local.processes import Command, run

_IN_WHEEL = Path(__file__).with_name("contract")
_SOURCES = ("package.json", "package-lock.json", "tsconfig.json", "src/*.ts")


def build() -> Path:
    """The folder of the compiled chaincode. It is cached, since compiling needs the npm registry."""
    root = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[5] / "chaincode"
    sources = {
        str(path.relative_to(root)): path.read_text(encoding="utf-8")
        for pattern in _SOURCES
        for path in sorted(root.glob(pattern))
    }
    digest = hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:16]
    folder = user_cache_path("fleettrust", ensure_exists=True) / f"chaincode-{digest}"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "built").exists():
            (folder / "src").mkdir(parents=True, exist_ok=True)
            for name, text in sources.items():
                (folder / name).write_text(text, encoding="utf-8")
            npm = _program("npm")
            run([npm, "ci", "--include=dev", "--omit=optional", "--ignore-scripts", "--no-audit"], folder)
            run([npm, "run", "build"], folder)
            (folder / "built").touch()
    return folder


def server_command(layout: Layout) -> Command:
    folder, tls = build(), layout.chaincode / "tls"
    return [
        _program("node"),
        folder / "node_modules" / ".bin" / "fabric-chaincode-node",
        "server",
        f"--module-path={folder}",
        f"--chaincode-id={package_id(layout)}",
        f"--chaincode-address={HOST}:{layout.ports.chaincode}",
        f"--chaincode-tls-cert-file={tls / 'server.crt'}",
        f"--chaincode-tls-key-file={tls / 'server.key'}",
        f"--chaincode-tls-client-cacert-file={tls / 'ca.crt'}",
    ]


def package_path(layout: Layout) -> Path:
    return layout.folder / "chaincode.tar.gz"


def package_id(layout: Layout) -> str:
    return f"{CHAINCODE}:{hashlib.sha256(package_path(layout).read_bytes()).hexdigest()}"


def write_package(layout: Layout) -> None:
    tls = layout.peer / "tls"
    connection = {
        "address": f"{HOST}:{layout.ports.chaincode}",
        "tls_required": True,
        "client_auth_required": True,
        "root_cert": (tls / "ca.crt").read_text(),
        "client_cert": (tls / "server.crt").read_text(),
        "client_key": (tls / "server.key").read_text(),
    }
    code = _archive({"connection.json": json.dumps(connection).encode()})
    metadata = json.dumps({"type": "ccaas", "label": CHAINCODE}).encode()
    package_path(layout).write_bytes(_archive({"metadata.json": metadata, "code.tar.gz": code}))


def _archive(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise FleettrustError(
        f"The chaincode needs `{name}`, which is not on PATH", "Install Node.js 20 or later"
    )
