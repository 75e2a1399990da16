"""Render a page as one HTML file, with no scripts and nothing to fetch."""

import base64
import re
from pathlib import Path

import jinja2

from autoctr_cli.core.files import write_file
from autoctr_cli.report.page import Page

PAGE = "report.html"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("autoctr_cli.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "kind": lambda part: type(part).__name__,
    # As an image, a drawing keeps its ids and styles to itself, and can run nothing.
    "address": lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}",
    "full": lambda bars: max(1e-12, *(bar.high for bar in bars)),  # the value of a bar of full length
    "around_commands": re.compile(r"`(autoctr [^`]*)`").split,
}


def write_page(path: Path, page: Page) -> Path:
    """Write the page to `path` as HTML, and return that path."""
    html = _TEMPLATES.get_template("page.html").render(page=page)
    write_file(path, html.encode(errors="replace"))  # a path need not be valid UTF-8
    return path
