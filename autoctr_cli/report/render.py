"""A page as one HTML file, with no scripts and nothing to fetch."""

import base64
import functools
import re
from collections.abc import Iterable
from pathlib import Path

import jinja2

from autoctr_cli.core.files import replacing
from autoctr_cli.core.metrics import Difference
from autoctr_cli.report.page import Page

PAGE = "report.html"
_COMMAND = re.compile(r"`(autoctr [^`]*)`")


def write_page(path: Path, page: Page) -> Path:
    html = _template().render(page=page)
    with replacing(path) as file:
        file.write(html.encode(errors="replace"))  # a path need not be valid UTF-8
    return path


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("autoctr_cli.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda part: type(part).__name__,
        "address": _address,
        "full": _full,
        "around_commands": _COMMAND.split,
    }
    return environment.get_template("page.html")


def _address(svg: str) -> str:
    """As an image, a drawing keeps its ids and styles to itself, and can run nothing."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _full(values: Iterable[Difference]) -> float:
    """The value of a bar of full length."""
    return max(1e-12, *(each.high for each in values))
