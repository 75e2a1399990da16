"""A page as a browser would read it."""

import base64
import shlex
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip():
            self.texts.append((self.elements[-1][0], data.strip()))

    def of(self, tag):
        return [text for holder, text in self.texts if holder == tag]

    @property
    def text(self):
        return " ".join(text for holder, text in self.texts if holder != "style")

    @property
    def commands(self):
        """The arguments of each command."""
        return [shlex.split(line)[1:] for line in self.of("code")]

    @property
    def drawings(self):
        sources = (attributes["src"] for tag, attributes in self.elements if tag == "img")
        encoded = (source.removeprefix("data:image/svg+xml;base64,") for source in sources)
        return [ElementTree.fromstring(base64.b64decode(each, validate=True)) for each in encoded]


@pytest.fixture(scope="session")
def read_page():
    return Page


@pytest.fixture
def report(autoctr):
    def made(run):
        autoctr("report", f"run={run}", "output=page.html")
        return Page(autoctr.folder / "page.html")

    return made
