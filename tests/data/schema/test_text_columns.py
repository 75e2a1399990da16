"""Texts are cut into words in any script, and only columns of free text or addresses are taken for text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.data.schema.words import MAX_CHARACTERS, split_words
from autoctr_cli.store.variants import Variants

ROWS = 400


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Why? It's $5, that's WHY!", ["why", "?", "it", "s", "$", "5", "that", "!"]),
        ("Привет, МИР", ["привет", "мир"]),
        ("हिन्दी समाचार", ["हिन्दी", "समाचार"]),
        ("مَرْحَبًا مرحبا", ["مرحبا"]),
        ("أحمر احمر", ["احمر"]),
        ("İstanbul istanbul", ["istanbul"]),
        ("新iPhone発売中。猫", ["新", "iphone", "発売", "売中", "猫"]),
        ("สวัสดี", ["สวั", "วัส", "สดี"]),
        ("Caf\u00e9 cafe\u0301 \uff21\uff22", ["cafe\u0301", "ab"]),
        (
            "HTTPS://www.Shop.com:80/red-shoes/%E6%9D%B1%E4%BA%AC?utm=x",
            ["shop", "com", "red", "shoes", "東京"],
        ),
        ("/news/sport#top", ["news", "sport"]),
        ("", []),
        ("... 😀", []),
        ("a " * MAX_CHARACTERS + "late", ["a"]),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_text_has_the_same_words_alone_and_among_others(text, words):
    assert split_words(pa.array([text]))[0].to_pylist() == words
    found, rows = split_words(pa.array(["東京 x", text, "www.a.b/c%20d"]))
    assert found.filter(rows == 1).to_pylist() == words


def draw_columns():
    """Each column's cells, with the kinds of field that it should get."""
    rng = np.random.default_rng(0)

    def vocabulary(letters, length, count=300):
        return ["".join(rng.choice(list(letters), length)) for _ in range(count)]

    def phrases(words, shortest, longest, between=" ", count=100):
        lengths = rng.integers(shortest, longest + 1, count)
        distinct = [between.join(rng.choice(words, length)) for length in lengths]
        return [distinct[row % count] for row in range(ROWS)]

    latin = vocabulary("abcdefghijklmnop", 5)
    names = [word.title() for word in latin]
    text = {"category", "words"}
    return {
        "c1": ([f"{cell.capitalize()}." for cell in phrases(latin[:30], 5, 12)], text),
        "c2": (phrases(vocabulary("的一是不了人我在有他", 2), 6, 12, ""), text),
        "c3": (phrases(vocabulary("กขคงจฉชซญดตถ", 4), 6, 12, ""), text),
        "c4": (phrases(vocabulary("ابتثجحخدذرزس", 4), 5, 12), text),
        "c5": ([f"https://shop.com/{path}" for path in phrases(latin[:40], 2, 4, "/")], text),
        "c6": ([f"{cell} | News" for cell in phrases(names, 6, 10)], text),
        "c7": (phrases(latin, 6, 12, count=ROWS), {"words"}),
        "query": (phrases(latin, 1, 2), text),
        "search_phrase": (phrases(latin, 1, 2), text),
        "product_name": (phrases(names, 2, 4), text),
        "title_en": (phrases(names, 2, 4), text),
        "c8": ([f"Mozilla/5.0 ({cell})" for cell in phrases(latin, 5, 8)], {"category"}),
        "customer_name": (phrases(latin, 3, 4), {"category"}),
        "job_title": (phrases(latin, 3, 4), {"category"}),
        "people": (phrases(names, 2, 4), {"category"}),
        "label": (phrases(latin, 1, 2), {"category"}),
        "reason": (phrases(latin, 8, 8, count=10), {"category"}),
        "image": ([f"https://cdn.com/img/{row % 100:x}a7.jpg" for row in range(ROWS)], {"category"}),
        "tags": (phrases(latin[:30], 1, 8, "|"), {"list"}),
        "spaced": (phrases(latin[:20], 1, 9), {"list"}),
    }


@pytest.fixture(scope="module")
def kinds_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    table = pd.DataFrame({name: cells for name, (cells, _) in draw_columns().items()})
    table.assign(click=np.random.default_rng(1).integers(2, size=ROWS)).to_csv(
        folder / "log.csv", index=False
    )

    def kinds(**keys):
        spec = DatasetSpec(path=str(folder / "log.csv"), label="click", **keys)
        fields = Variants(spec, FeatureSettings(), folder / "cache").flat.encoder.categorical
        return {name: {field.reading.kind for field in fields if field.name == name} for name in table}

    return kinds


def test_only_free_text_and_addresses_are_inferred_as_text(kinds_of):
    assert kinds_of() == {name: kinds for name, (_, kinds) in draw_columns().items()}


def test_stated_roles_win_over_inference(kinds_of):
    kinds = kinds_of(text=("people", "c7"), categorical=("c1",), list_separators={"c4": " "})
    assert [kinds[name] for name in ("people", "c7", "c1", "c4")] == [
        {"category", "words"},
        {"words"},
        {"category"},
        {"list"},
    ]
