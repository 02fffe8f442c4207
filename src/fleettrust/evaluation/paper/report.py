"""Writing `results.json`, the figures, and a `report.html` that needs no other file."""

from base64 import b64encode
from pathlib import Path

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
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template(REPORT).render(
        results=results,
        images=images,
        accuracy=accuracy,
        published=published,
        shift=shift,
        timing=timing,
        transfer=transfer,
    )
    (folder / REPORT).write_text(page, encoding="utf-8")
