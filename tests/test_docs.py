"""Every relative link in the README, the changelog and the manual leads to a file, and to a heading in it."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def tokens_of(page):
    """Parse a page as GitHub does, with its tables."""
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def links_of(page):
    """Return the target of each link and image. Code that merely looks like a link is not one."""
    spans = (span for token in tokens_of(page) for span in token.children or ())
    return [
        span.attrs.get("href") or span.attrs.get("src", "")
        for span in spans
        if span.type in ("link_open", "image")
    ]


def anchors_of(page):
    """Return the anchors that GitHub gives a page's headings. It numbers those that repeat."""
    tokens = tokens_of(page)
    seen = Counter()
    anchors = set()
    for position, token in enumerate(tokens):
        if token.type != "heading_open":
            continue
        title = "".join(span.content for span in tokens[position + 1].children)
        anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def resolves(link, page):
    """Tell whether a link on this page leads somewhere. A link to another site is not followed."""
    address = urlsplit(link)
    if address.scheme:
        return True
    target = page.parent / unquote(address.path) if address.path else page
    if not target.exists():
        return False
    return not address.fragment or unquote(address.fragment) in anchors_of(target)


def broken_links(page):
    """Return the links on a page whose file or heading does not exist."""
    return [link for link in links_of(page) if not resolves(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# A `model.json`'s keys\n## Keys\n## Keys\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n"
        "[a](#top) [b](other.md#a-modeljsons-keys) [c](other.md#keys-1) [d](https://example.com/#x)\n"
        "`[code](nowhere.md)` [split over\ntwo lines](other.md#comment) ![picture](gone.png)\n\n"
        "| Table |\n|---|\n| [e](#bottom) [f](gone.md) |\n"
    )
    assert broken_links(page) == ["other.md#comment", "gone.png", "#bottom", "gone.md"]
