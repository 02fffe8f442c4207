"""Records a second into a local Fabric network, and the cost of one against the batch's size.

    FABRIC_BIN=... python benchmarks/fabric.py

Each record is a synthetic decision about a new device, and one transaction is in flight at a time, as in
the server. CPU time is that of the client, peer, orderer and chaincode together.
"""

import runpy
import statistics
import tempfile
import time
from pathlib import Path

import click
import psutil

from fleettrust.cli.output import print_json, print_table
from fleettrust.ledger.fabric.client import FabricLedger
from fleettrust.ledger.fabric.local.network import LocalNetwork

SyntheticLog = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/fabric_log.py"))["SyntheticLog"]

ROUNDS = {1: 100, 5: 100, 20: 50, 100: 30, 1000: 10}
WARM_UP = [1000] * 3 + [1] * 50


def cpu_seconds(network: LocalNetwork) -> float:
    processes = [psutil.Process(), *(psutil.Process(service.pid) for service in network.status())]
    return sum(times.user + times.system for times in (process.cpu_times() for process in processes))


def measure(network: LocalNetwork) -> list[dict[str, float]]:
    log, rows = SyntheticLog(), []
    with FabricLedger(network.settings(), log.origin) as ledger:
        for size in WARM_UP:
            ledger.record(*log.grow(size))
        for size, rounds in ROUNDS.items():
            batches, waits = [log.grow(size) for _ in range(rounds)], []
            cpu_before = cpu_seconds(network)
            for batch in batches:
                start = time.perf_counter()
                ledger.record(*batch)
                waits.append(time.perf_counter() - start)
            commit_ms = 1000 * statistics.median(waits)
            single_ms = rows[0]["commit_ms"] if rows else commit_ms
            rows.append(
                {
                    "batch": size,
                    "commit_ms": commit_ms,
                    "records_per_s": size * rounds / sum(waits),
                    "ms_per_record": commit_ms / size,
                    "eq10_ms_per_record": single_ms / size,
                    "cpu_ms_per_record": 1000 * (cpu_seconds(network) - cpu_before) / (size * rounds),
                }
            )
    return rows


@click.command(help=__doc__)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def main(as_json: bool) -> None:
    with tempfile.TemporaryDirectory() as home:
        network = LocalNetwork(Path(home))
        try:
            network.up()
            rows = measure(network)
        finally:
            network.down()
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), [[round(value, 3) for value in row.values()] for row in rows])


if __name__ == "__main__":
    main()
