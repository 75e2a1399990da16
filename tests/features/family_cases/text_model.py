"""A title's components from a sentence encoder, and the likeness of titles by those."""

import functools
import math

import numpy as np
from fixtures.text_encoder import TinyEncoder

from autoctr_cli.features.families.likeness import ClickLikeness
from autoctr_cli.features.families.text_components import LEADING, TextComponents
from autoctr_cli.features.readings.content import Content
from family_cases.case import Case
from family_cases.likeness import ROUNDED, of_sequence, to_clicks, to_sequence
from family_cases.log import _WORDS

ENCODER = TinyEncoder.draw([_WORDS])
MEANING = Content("title", "embedding", 64)


def vector(text):
    return ENCODER.vector(text).astype(np.float16).astype(np.float64)


@functools.cache
def principal_components(log, columns):
    """A function from a text to its components, by the side table's titles and the other training texts."""
    texts = {item.title for item in log.items.values()}
    texts |= {getattr(row, column) for row in log.rows[log.splits["train"]] for column in columns}
    vectors = np.array([vector(text) for text in texts if text])
    mean = vectors.mean(0)
    _, _, axes = np.linalg.svd(vectors - mean, full_matrices=False)
    axes = np.array([axis * np.sign(max(axis, key=abs)) for axis in axes[:64]])
    return functools.cache(lambda text: dict(enumerate(axes @ (vector(text) - mean))) if text else {})


def components_in(seen):
    return principal_components(seen.log, tuple(seen.encoder.texts))


def leading(feature, row, seen):
    components = components_in(seen)(row.title)
    return [components.get(number, math.nan) for number in range(LEADING)]


CASES = [
    Case("title's meaning", "text.components", lambda *_: TextComponents("title"), leading, needs_time=False),
    Case(
        "clicked meanings",
        "likeness.clicks",
        lambda *_: ClickLikeness("user", MEANING, length=5),
        lambda feature, row, seen: to_clicks(feature, row, seen, components_in(seen)),
        tolerance=ROUNDED,
    ),
    Case(
        "viewed meanings",
        "likeness.sequence",
        of_sequence(MEANING),
        lambda feature, row, seen: to_sequence(feature, row, seen, components_in(seen)),
        needs_time=False,
        tolerance=ROUNDED,
    ),
]
