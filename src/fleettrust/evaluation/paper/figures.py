"""Figures 3 to 9 redrawn from our results, and four that the paper does not have."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import product

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter

from fleettrust.evaluation import shift
from fleettrust.evaluation.paper import published
from fleettrust.evaluation.paper.accuracy import (
    ANALYTIC_BLEND,
    BASES,
    FINE_ALONE,
    FIXED_BLEND,
    LABELS,
    OURS,
    SAMPLE_COUNTS,
    UNADAPTED,
)
from fleettrust.evaluation.paper.results import Results
from fleettrust.evaluation.paper.transfer import PROFILES
from fleettrust.scoring.blend import PAPER_ALPHA

_COLOURS = {UNADAPTED: "#8A8F98", FINE_ALONE: "#CC79A7", FIXED_BLEND: "#E07B39", OURS: "#0072B2"}
_SERIES = ("#009E73", "#E69F00", "#6A51A3")  # for bases, or for values of K
_AT_FIVE = ((UNADAPTED, 0), (FIXED_BLEND, 5), (OURS, 5))
_PUBLISHED = Line2D([], [], color="black", marker="D", markersize=5, linestyle="", label="published")
_WIDTH = 0.26  # of a bar or box, where a base has a width of 1
_PLACES = np.arange(len(BASES))
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": "medium",
    "axes.titleweight": "bold",
}


def draw(results: Results) -> Iterator[tuple[str, bytes]]:
    """Each figure's name, and its PNG."""
    for name, drawing in DRAWINGS.items():
        with style.context(["default", _STYLE]):
            drawing(results).savefig(png := BytesIO(), format="png", dpi=200)
        yield name, png.getvalue()


def _panels(rows: int, columns: int = 1, *, height: float, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    """Narrow, so that the lettering can be read on a phone."""
    figure = Figure(figsize=(5, height), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for axes in panels:
        axes.grid(axis="y", color="#E6E6E6")
    return figure, panels


def _legend(figure: Figure, handles: Sequence[Artist]) -> Figure:
    figure.legend(handles=handles, loc="outside upper center", ncols=2, frameon=False, columnspacing=1)
    return figure


def _log_scale(axes: Axes, label: str = "") -> None:
    axes.set(yscale="log", ylabel=label)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def _rounded(error: float) -> str:
    return f"{error:.1f}" if error < 10 else f"{error:.0f}"


def _name(adapter: str, k: int) -> str:
    return f"{LABELS[adapter]}, K = {k}" if k else LABELS[adapter]


def _keys_at_five() -> list[Artist]:
    return [Patch(color=_COLOURS[adapter], label=_name(adapter, k)) for adapter, k in _AT_FIVE]


def _residuals(results: Results) -> Figure:
    figure, (axes,) = _panels(1, height=5.4)
    for step, (adapter, k) in enumerate(_AT_FIVE, start=-1):
        percentiles = (results.row(base, adapter, k).residual_percentiles for base in BASES)
        axes.bxp(
            [dict(zip(("whislo", "q1", "med", "q3", "whishi"), each, strict=True)) for each in percentiles],
            positions=_PLACES + step * _WIDTH,
            widths=0.8 * _WIDTH,
            showfliers=False,
            patch_artist=True,
            boxprops={"facecolor": _COLOURS[adapter], "linewidth": 0},
            medianprops={"color": "black"},
        )
    axes.set_xticks(_PLACES, BASES.values())
    axes.set_xlim(-0.5, len(BASES) - 0.5)
    axes.set_ylabel("truth less prediction, points")
    return _legend(figure, _keys_at_five())


def _r2_and_mse(results: Results) -> Figure:
    figure, (upper, lower) = _panels(2, height=5.4)
    for axes, metric, written in ((upper, "r2", "{:.2f}".format), (lower, "mse", _rounded)):
        for step, (adapter, k) in enumerate(_AT_FIVE, start=-1):
            places = _PLACES + step * _WIDTH
            ours = [getattr(results.row(base, adapter, k), metric) for base in BASES]
            axes.bar(places, ours, 0.92 * _WIDTH, color=_COLOURS[adapter])
            for place, value in zip(places, ours, strict=True):
                foot = axes.get_xaxis_transform()
                axes.text(place, 0.02, written(value), transform=foot, ha="center", color="white", size=9)
            if adapter != OURS:
                theirs = [getattr(published.ACCURACY[base, k], metric) for base in BASES]
                axes.plot(places, theirs, "D", color="black", markersize=5)
        axes.set_xticks(_PLACES, BASES.values())
    upper.set_ylabel("R² (higher is better)")
    _log_scale(lower, "MSE (lower is better)")
    lower.set_ylim(bottom=0.1)
    return _legend(figure, [*_keys_at_five(), _PUBLISHED])


def _new_devices(base: str, results: Results) -> Figure:
    figure, (axes,) = _panels(1, height=3.2)
    truth = results.labels.new_devices
    places = np.arange(len(truth))
    handles: list[Artist] = [axes.hlines(truth, places - 0.3, places + 0.3, color="black", label="truth")]
    for step, (adapter, k) in enumerate(_AT_FIVE, start=-1):
        predicted, at = results.row(base, adapter, k).new_devices, places + 0.18 * step
        axes.vlines(at, truth, predicted, color=_COLOURS[adapter], linewidth=1)
        handles += axes.plot(at, predicted, "o", color=_COLOURS[adapter], label=_name(adapter, k))
    every = [score for each in BASES for case in _AT_FIVE for score in results.row(each, *case).new_devices]
    axes.set(ylabel=f"trust, by {BASES[base]}", ylim=(min(*every, *truth) - 3, max(*every, *truth) + 3))
    axes.set_xticks(places, [f"device {place + 1}" for place in places])
    return _legend(figure, handles)


def _throughput_by_model(results: Results) -> Figure:
    figure, (axes,) = _panels(1, height=3.8)
    bars = {
        "all at once (batched)": ([results.timed(base, True).devices_per_s for base in BASES], "#0072B2"),
        "one at a time": ([results.timed(base, False).devices_per_s for base in BASES], "#8FC1E3"),
        "published (batched)": ([published.DEVICES_PER_S[base] for base in BASES], "#444444"),
    }
    for step, (name, (rates, colour)) in enumerate(bars.items(), start=-1):
        drawn = axes.bar(_PLACES + step * _WIDTH, rates, 0.92 * _WIDTH, color=colour, label=name)
        axes.bar_label(drawn, fmt="%.0f", padding=2)
    axes.set_xticks(_PLACES, BASES.values())
    axes.set(ylabel="devices a second", title=f"On {results.ledger_name}", ymargin=0.1)
    return _legend(figure, axes.get_legend_handles_labels()[0])


def _throughput_by_fleet(results: Results) -> Figure:
    figure, (axes,) = _panels(1, height=3.8)
    for base, colour in zip(BASES, _SERIES, strict=True):
        for batched, line in ((True, "o-"), (False, "o--")):
            fleets = results.timed(base, batched).fleets
            axes.plot(
                [each.devices for each in fleets], [each.per_s for each in fleets], line, c=colour, ms=4
            )
    axes.set(xlabel="devices", ylabel="devices a second", title=f"On {results.ledger_name}")
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    return _legend(figure, _line_keys(BASES.values(), _SERIES, "all at once", "one at a time"))


def _batching(results: Results) -> Figure:
    figure, (axes,) = _panels(1, height=3.8)
    for base, colour in zip(BASES, _SERIES, strict=True):
        lone, fleets = results.timed(base, False).latency_ms.total, results.timed(base, True).fleets
        sizes = [1, *(each.devices for each in fleets)]
        axes.plot(sizes, [lone, *(each.ms_per_device for each in fleets)], "o-", c=colour, ms=4)
        axes.plot(sizes, np.array([lone, *(each.eq10_ms_per_device for each in fleets)]), "--", c=colour)
    axes.set(xlabel="devices that start together", ylabel="ms a device", title=f"On {results.ledger_name}")
    axes.set_ylim(bottom=0)
    return _legend(figure, _line_keys(BASES.values(), _SERIES, "measured", "Eq. 10's prediction"))


def _line_keys(names: Iterable[str], colours: Iterable[str], solid: str, dashed: str) -> list[Artist]:
    return [
        *(Patch(color=colour, label=name) for name, colour in zip(names, colours, strict=True)),
        Line2D([], [], color="black", label=solid),
        Line2D([], [], color="black", linestyle="--", label=dashed),
    ]


def _alpha(results: Results) -> Figure:
    figure, panels = _panels(len(BASES), height=7, sharey=True)
    by_base, colours = dict(zip(BASES, panels, strict=True)), dict(zip(SAMPLE_COUNTS, _SERIES, strict=True))
    for curve in results.alpha:
        by_base[curve.base].plot(curve.alphas, curve.validation_mse, color=colours[curve.k])
        by_base[curve.base].plot(curve.alphas, curve.test_mse, "--", color=colours[curve.k], linewidth=1)
    for base, axes in by_base.items():
        axes.axvline(PAPER_ALPHA, color="#999999", linestyle=":")
        axes.set_title(BASES[base])
        _log_scale(axes, "MSE")
    panels[-1].set_xlabel("alpha, the base's weight")
    return _legend(figure, _line_keys((f"K = {k}" for k in colours), _SERIES, "validation", "test"))


def _ablation(results: Results) -> Figure:
    figure, panels = _panels(len(BASES), height=7, sharey=True)
    places, width = np.arange(len(SAMPLE_COUNTS)), 0.22
    for base, axes in zip(BASES, panels, strict=True):
        for step, (adapter, colour) in enumerate(_COLOURS.items()):
            errors = [results.row(base, adapter, 0 if adapter == UNADAPTED else k).mse for k in SAMPLE_COUNTS]
            drawn = axes.bar(places + (step - 1.5) * width, errors, 0.92 * width, color=colour)
            axes.bar_label(drawn, [_rounded(error) for error in errors], size=9, padding=1)
        axes.set_xticks(places, [f"K = {k}" for k in SAMPLE_COUNTS])
        axes.set_title(BASES[base])
        _log_scale(axes, "MSE")
    panels[0].set_ylim(0.3, 2 * panels[0].get_ylim()[1])
    return _legend(figure, [Patch(color=colour, label=LABELS[name]) for name, colour in _COLOURS.items()])


def _transfer(results: Results) -> Figure:
    figure, panels = _panels(len(PROFILES) // 2, 2, height=6.2, sharey=True)
    methods = {
        shift.BASE: _COLOURS[UNADAPTED],
        shift.BLEND: _SERIES[2],
        shift.FIXED_BLEND: _COLOURS[FIXED_BLEND],
        shift.OURS: _COLOURS[OURS],
    }
    for profile, axes in zip(PROFILES, panels, strict=True):
        for (method, colour), (poisoned, line) in product(methods.items(), ((False, "o-"), (True, "o--"))):
            cases = [each for each in results.transfer if (each.domain, each.poisoned) == (profile, poisoned)]
            axes.plot(
                [str(c.samples) for c in cases], [c.mse[method] for c in cases], line, color=colour, ms=4
            )
        axes.set(title=profile, xlabel="labelled samples, K")
    for axes in panels[::2]:
        _log_scale(axes, "MSE (lower is better)")
    names = (LABELS[UNADAPTED], LABELS[ANALYTIC_BLEND], LABELS[FIXED_BLEND], LABELS[OURS])
    return _legend(figure, _line_keys(names, methods.values(), "clean labels", "a fifth poisoned"))


DRAWINGS: dict[str, Callable[[Results], Figure]] = {
    "figure-3": _residuals,
    "figure-4": _r2_and_mse,
    **{f"figure-{number}": partial(_new_devices, base) for number, base in enumerate(BASES, start=5)},
    "figure-8": _throughput_by_model,
    "figure-9": _throughput_by_fleet,
    "batching": _batching,
    "alpha": _alpha,
    "ablation": _ablation,
    "transfer": _transfer,
}
