"""`fleettrust serve`."""

from pathlib import Path

import click

from fleettrust.cli.options import home_option, open_deployment
from fleettrust.cli.output import log_to_stderr


@click.command()
@click.option("--mqtt-port", type=click.IntRange(0, 65535), help="In place of the configured port.")
@home_option
def command(mqtt_port: int | None, home: Path) -> None:
    """Run the server until SIGTERM or Ctrl-C."""
    import asyncio

    from fleettrust.server.runtime import running, until_signalled

    log_to_stderr()
    deployment = open_deployment(home)

    async def serve() -> None:
        stop = until_signalled()
        async with running(deployment, mqtt_port) as server:
            click.echo(f"Ready. MQTT over TLS at {deployment.config.mqtt.host}:{server.mqtt_port}")
            await stop.wait()

    asyncio.run(serve())
