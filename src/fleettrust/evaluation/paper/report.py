"""Writing `results.json`, the figures, and a `report.html` that needs no other file."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

import jinja2
import msgspec

from fleettrust.evaluation import shift
from fleettrust.evaluation.paper import accuracy, figures, published, timing, transfer
from fleettrust.evaluation.paper.results import Results

REPORT, RESULTS = "report.html", "results.json"


def write(results: Results, folder: Path) -> None:
    (folder / RESULTS).write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")
    images = {}
    for name, png in figures.draw(results):
        (folder / f"{name}.png").write_bytes(png)
        images[name] = b64encode(png).decode()
    (folder / REPORT).write_text(page(results, images), encoding="utf-8")


def page(results: Results, images: Mapping[str, str]) -> str:
    """`images` holds each figure's PNG, in base64."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fleettrust.evaluation.paper"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["mean"] = fmean
    return templates.get_template(REPORT).render(
        results=results,
        images=images,
        accuracy=accuracy,
        published=published,
        shift=shift,
        timing=timing,
        transfer=transfer,
    )
