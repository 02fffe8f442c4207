import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest

INTEROP = Path(__file__).parents[2] / "interop"


@pytest.fixture(scope="session")
def node():
    """Runs Node in interop/, and checks its exit code."""
    if not shutil.which("node"):
        pytest.skip("Node is not installed")
    if not (INTEROP / "node_modules").is_dir():
        pytest.skip("run `npm ci` in interop/")

    def run(*arguments, code=0, stdin=""):
        command = ["node", *map(str, arguments)]
        result = subprocess.run(
            command, cwd=INTEROP, input=stdin, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == code, result.stdout + result.stderr
        return result

    return run


class ExampleDevice:
    def __init__(self, node, folder):
        self._node = node
        self._folder = folder
        self.state_file = folder / "state.json"
        folder.mkdir()
        now = int(time.time())
        readings = [{"cpu": 0.1, "ram": 0.2, "packet_loss": 0}]
        telemetry = {"readings": readings, "os_updated": now, "packages_updated": now}
        (folder / "telemetry.json").write_text(json.dumps(telemetry))

    @property
    def state(self):
        return json.loads(self.state_file.read_text())

    def edit_state(self, **changes):
        self.state_file.write_text(json.dumps(self.state | changes))

    def report(self, *options, invitation=None):
        return json.loads(self._run(options, invitation, code=0).stdout)

    def fails(self, *options, invitation=None):
        return self._run(options, invitation, code=1).stderr

    def _run(self, options, invitation, code):
        if invitation:
            (self._folder / "invitation").write_text(f"{invitation}\n")
            options += ("--invitation", self._folder / "invitation")
        files = ("--state", self.state_file, "--telemetry", self._folder / "telemetry.json")
        return self._node("device.mjs", *files, *options, code=code)


@pytest.fixture
def device(node, tmp_path):
    return ExampleDevice(node, tmp_path / "example-device")
