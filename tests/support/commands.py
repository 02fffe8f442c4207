"""Running `fleettrust` as a user does."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

from click.testing import CliRunner

from fleettrust.cli.main import main

PROGRAM = [sys.executable, "-m", "fleettrust"]


def run(*arguments, code=0, stdin=None):
    """In this process, which is quick. A traceback fails the test."""
    result = CliRunner().invoke(main, [str(a) for a in arguments], input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


@contextmanager
def server_process(home, *arguments):
    """`fleettrust serve` as a process of its own, once it is ready. `.port` is MQTT's, `.url` HTTP's."""
    command = [*PROGRAM, "serve", "--home", home, "--http-port", 0, *arguments]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            ready = process.stdout.readline()
            assert ready.startswith("Ready"), ready
            process.port = int(re.search(r":(\d+)", ready)[1])
            process.url = ready.split()[-1]
            yield process
        finally:
            process.kill()


def eventually(holds, seconds=20):
    """Poll for something that another thread or process brings about."""
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
