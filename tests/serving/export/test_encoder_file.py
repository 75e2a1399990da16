"""The encoder file names its time zone so that a client in any language can look it up."""

import json

import pytest

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Label
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.serving.export.encoder_file import as_json


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("europe/berlin", "Europe/Berlin"),
        ("-03", "-03:00"),
        ("+0530", "+05:30"),
        ("utc", "UTC"),
        (None, None),
    ],
)
def test_the_zone_has_its_standard_spelling(given, written):
    encoder = Encoder(Dialect("clicked", timezone=given), (Label("clicked"),), numeric=(), categorical=())
    assert json.loads(as_json(encoder))["timezone"] == written
