"""Figures 3 to 9 redrawn from our results, and three that the paper does not have."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import product

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter

from fleettrust.evaluation import shift
from fleettrust.evaluation.paper import published
from fleettrust.evaluation.paper.accuracy import (
    BASES,
    FINE_ALONE,
    FIXED_BLEND,
    LABELS,
    OURS,
    SAMPLE_COUNTS,
    UNADAPTED,
)
from fleettrust.evaluation.paper.results import Results
from fleettrust.evaluation.paper.timing import FLEET_SIZES
from fleettrust.evaluation.paper.transfer import PROFILES
from fleettrust.scoring.blend import PAPER_ALPHA

_COLOURS = {UNADAPTED: "#8A8F98", FINE_ALONE: "#CC79A7", FIXED_BLEND: "#E07B39", OURS: "#0072B2"}
_SERIES = ("#009E73", "#E69F00", "#6A51A3")  # for bases, or for values of K
_AT_FIVE = ((UNADAPTED, 0), (FIXED_BLEND, 5), (OURS, 5))
_PUBLISHED = Line2D([], [], color="black", marker="D", markersize=5, linestyle="", label="published")
_WIDTH = 0.26  # of a bar or box, where a base has a width of 1
_PLACES = np.arange(len(BASES))


def draw(results: Results) -> Iterator[tuple[str, bytes]]:
    """Each figure's name, and its PNG."""
    drawings: dict[str, Callable[[Results], Figure]] = {
        "figure-3": _residuals,
        "figure-4": _r2_and_mse,
        **{f"figure-{number}": partial(_new_devices, base) for number, base in enumerate(BASES, start=5)},
        "figure-8": _throughput_by_model,
        "figure-9": _throughput_by_fleet,
        "alpha": _alpha,
        "ablation": _ablation,
        "transfer": _transfer,
    }
    for name, drawing in drawings.items():
        with rc_context({"axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True}):
            drawing(results).savefig(png := BytesIO(), format="png", dpi=150)
        yield name, png.getvalue()


def _panels(
    count: int, height: float = 3.3, rows: int = 1, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, height), layout="constrained")
    panels = list(figure.subplots(rows, count, sharey=sharey, squeeze=False).flat)
    for axes in panels:
        axes.grid(axis="y", color="#E6E6E6")
    return figure, panels


def _legend(figure: Figure, handles: Sequence[Artist]) -> Figure:
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    return figure


def _log_scale(axes: Axes, label: str = "") -> None:
    axes.set(yscale="log", ylabel=label)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def _name(adapter: str, k: int) -> str:
    return f"{LABELS[adapter]}, K = {k}" if k else LABELS[adapter]


def _keys_at_five() -> list[Artist]:
    return [Patch(color=_COLOURS[adapter], label=_name(adapter, k)) for adapter, k in _AT_FIVE]


def _residuals(results: Results) -> Figure:
    figure, (axes,) = _panels(1)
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
    axes.set_ylabel("truth less prediction, points")
    return _legend(figure, _keys_at_five())


def _r2_and_mse(results: Results) -> Figure:
    figure, (left, right) = _panels(2, height=3.6)
    for axes, metric, digits in ((left, "r2", "%.2f"), (right, "mse", "%.3g")):
        for step, (adapter, k) in enumerate(_AT_FIVE, start=-1):
            places = _PLACES + step * _WIDTH
            ours = [getattr(results.row(base, adapter, k), metric) for base in BASES]
            axes.bar(places, ours, 0.92 * _WIDTH, color=_COLOURS[adapter])
            for place, value in zip(places, ours, strict=True):
                foot = axes.get_xaxis_transform()
                axes.text(place, 0.02, digits % value, transform=foot, ha="center", color="white", size=8)
            if adapter != OURS:
                theirs = [getattr(published.ACCURACY[base, k], metric) for base in BASES]
                axes.plot(places, theirs, "D", color="black", markersize=5)
        axes.set_xticks(_PLACES, BASES.values())
    left.set_ylabel("R² (higher is better)")
    _log_scale(right, "MSE (lower is better)")
    right.set_ylim(bottom=0.1)
    return _legend(figure, [*_keys_at_five(), _PUBLISHED])


def _new_devices(base: str, results: Results) -> Figure:
    figure, (axes,) = _panels(1, height=2.7)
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
    figure, (axes,) = _panels(1)
    bars = {
        "all at once (batched)": ([results.timed(base, True).devices_per_s for base in BASES], "#0072B2"),
        "one at a time": ([results.timed(base, False).devices_per_s for base in BASES], "#8FC1E3"),
        "published (batched)": ([published.DEVICES_PER_S[base] for base in BASES], "#444444"),
    }
    for step, (name, (rates, colour)) in enumerate(bars.items(), start=-1):
        drawn = axes.bar(_PLACES + step * _WIDTH, rates, 0.92 * _WIDTH, color=colour, label=name)
        axes.bar_label(drawn, fmt="%.0f", padding=2)
    axes.set_xticks(_PLACES, BASES.values())
    axes.set(ylabel=f"devices a second, {results.ledger} ledger", ymargin=0.1)
    return _legend(figure, axes.get_legend_handles_labels()[0])


def _throughput_by_fleet(results: Results) -> Figure:
    figure, (axes,) = _panels(1)
    for base, colour in zip(BASES, _SERIES, strict=True):
        for batched, style in ((True, "o-"), (False, "o--")):
            rates = [each.per_s for each in results.timed(base, batched).throughput]
            axes.plot(FLEET_SIZES, rates, style, color=colour, markersize=4)
    axes.set(xlabel="devices", ylabel=f"devices a second, {results.ledger} ledger", xticks=FLEET_SIZES)
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    return _legend(figure, _line_keys(BASES.values(), _SERIES, "all at once", "one at a time"))


def _line_keys(names: Iterable[str], colours: Iterable[str], solid: str, dashed: str) -> list[Artist]:
    return [
        *(Patch(color=colour, label=name) for name, colour in zip(names, colours, strict=True)),
        Line2D([], [], color="black", label=solid),
        Line2D([], [], color="black", linestyle="--", label=dashed),
    ]


def _alpha(results: Results) -> Figure:
    figure, panels = _panels(len(BASES), sharey=True)
    by_base, colours = dict(zip(BASES, panels, strict=True)), dict(zip(SAMPLE_COUNTS, _SERIES, strict=True))
    for curve in results.alpha:
        by_base[curve.base].plot(curve.alphas, curve.validation_mse, color=colours[curve.k])
        by_base[curve.base].plot(curve.alphas, curve.test_mse, "--", color=colours[curve.k], linewidth=1)
    for base, axes in by_base.items():
        axes.axvline(PAPER_ALPHA, color="#999999", linestyle=":")
        axes.set(title=BASES[base], xlabel="alpha, the base's weight")
    _log_scale(panels[0], "MSE")
    return _legend(figure, _line_keys((f"K = {k}" for k in colours), _SERIES, "validation", "test"))


def _ablation(results: Results) -> Figure:
    figure, panels = _panels(len(BASES), sharey=True)
    places, width = np.arange(len(SAMPLE_COUNTS)), 0.22
    for base, axes in zip(BASES, panels, strict=True):
        for step, (adapter, colour) in enumerate(_COLOURS.items()):
            errors = [results.row(base, adapter, 0 if adapter == UNADAPTED else k).mse for k in SAMPLE_COUNTS]
            drawn = axes.bar(places + (step - 1.5) * width, errors, 0.92 * width, color=colour)
            axes.bar_label(drawn, [f"{error:.{error < 10:d}f}" for error in errors], size=7, padding=1)
        axes.set_xticks(places, [f"K = {k}" for k in SAMPLE_COUNTS])
        axes.set_title(BASES[base])
    _log_scale(panels[0], "MSE (lower is better)")
    panels[0].set_ylim(bottom=0.3)
    return _legend(figure, [Patch(color=colour, label=LABELS[name]) for name, colour in _COLOURS.items()])


def _transfer(results: Results) -> Figure:
    figure, panels = _panels(len(PROFILES), height=3.5, sharey=True)
    methods = {
        shift.BASE: _COLOURS[UNADAPTED],
        shift.BLEND: _COLOURS[FIXED_BLEND],
        shift.OURS: _COLOURS[OURS],
    }
    for profile, axes in zip(PROFILES, panels, strict=True):
        for (method, colour), (poisoned, style) in product(methods.items(), ((False, "o-"), (True, "o--"))):
            cases = [each for each in results.transfer if (each.domain, each.poisoned) == (profile, poisoned)]
            axes.plot(
                [str(c.samples) for c in cases], [c.mse[method] for c in cases], style, color=colour, ms=4
            )
        axes.set(title=profile, xlabel="labelled samples, K")
    _log_scale(panels[0], "MSE (lower is better)")
    names = (LABELS[UNADAPTED], LABELS["blend"], LABELS[OURS])
    return _legend(figure, _line_keys(names, methods.values(), "clean labels", "a fifth poisoned"))
