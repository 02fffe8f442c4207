"""The options by which an owner describes a device, shared by `invite` and `pair`."""

import functools
from collections.abc import Callable

import click

_OPTIONS = (
    click.option("--name", help="What to call the device."),
    click.option("--profile", help="Its kind, which can have samples of its own.  [default: default]"),
    click.option(
        "--level", type=click.IntRange(1, 4), help="The security level that you vouch for.  [default: 2]"
    ),
    click.option(
        "--replaces", metavar="DEVICE", help="After a factory reset: the record that it takes over."
    ),
)

owner_option = click.option("--owner", help="Whose key signs. Needed once there are several owners.")


def terms_options(run: Callable[..., None]) -> Callable[..., None]:
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(_OPTIONS), run)
