"""Decide which columns of a table are numeric and which are categorical."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data import cells
from autoctr_cli.data.reader import column_names, locate
from autoctr_cli.data.spec import DatasetSpec
from autoctr_cli.errors import UserError

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|code|hash|zip))$|[a-z](Id|ID)$")
# Amounts as a spreadsheet shows them: 1,234.50 or 1 234,50 or $12 or 12 kg or 7%.
_AMOUNT = r"^[+-]?[$€£¥]?\pZ?\d+([\pZ,.']\d{3})*([.,]\d+)?(\pZ?[$€£¥%]|\pZ\pL{1,4})?$"
_FEW_VALUES = 16
_NUMERIC_SHARE = 0.98  # above it, the few cells that are not numbers are mistakes to report


@dataclass(frozen=True)
class Roles:
    """Integers that could be ids or counts appear in both lists, and training weighs the two."""

    numeric: tuple[str, ...]
    categorical: tuple[str, ...]


def stated_roles(spec: DatasetSpec, path: Path) -> tuple[Roles, list[str]]:
    """The roles that the config gives, and the columns that it leaves to inference."""
    names = column_names(path, spec.dialect, [spec.label, *spec.numeric, *spec.categorical])
    try:
        label = locate(spec.label, names, path)
    except UserError as error:
        raise UserError(f"{error} Name the label column with dataset.label=NAME.") from None
    dropped = {locate(name, names, path) for name in spec.drop}
    stated = {name: locate(name, names, path) for name in (*spec.numeric, *spec.categorical)}
    if label in stated.values():
        raise UserError(f"The label {spec.label!r} cannot be in dataset.numeric or dataset.categorical.")
    numeric, categorical = (
        tuple(name for name in dict.fromkeys(group) if stated[name] not in dropped)
        for group in (spec.numeric, spec.categorical)
    )
    settled = {label, *dropped, *stated.values()}
    rest = [name for i, name in enumerate(names) if i not in settled] if spec.infer_roles else []
    return Roles(numeric, categorical), rest


def infer_roles(samples: dict[str, pa.Array]) -> Roles:
    """Roles from each column's name and a sample of its training keys."""
    found = {name: _role(name, sample) for name, sample in samples.items()}
    return Roles(
        tuple(name for name, role in found.items() if role != "categorical"),
        tuple(name for name, role in found.items() if role != "numeric"),
    )


def _role(name: str, sample: pa.Array) -> str:
    text = pc.ascii_lower(sample)
    text = text.filter(pc.invert(pc.is_in(text, pa.array(cells.NO_NUMBER))))
    numeric = text.filter(pc.match_substring_regex(text, f"{cells.NUMBER}|{cells.DECIMAL_COMMA}"))
    if _ID_NAME.search(name):
        return "categorical"
    if len(numeric) <= _NUMERIC_SHARE * len(text):
        # As categories, amounts would be nearly useless. As numbers, they are refused with the cure.
        amounts = text.filter(pc.match_substring_regex(text, _AMOUNT))
        formatted = len(amounts) > _NUMERIC_SHARE * len(text) and len(amounts.unique()) > _FEW_VALUES
        return "numeric" if formatted else "categorical"
    values = pc.replace_substring(numeric, ",", ".").cast(pa.float64()).to_numpy()
    if (values != np.floor(values)).any():
        return "numeric"
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _FEW_VALUES or np.abs(distinct).max() >= 1e15 or _is_rough(counts):
        return "categorical"
    return "both" if len(distinct) < len(values) / 2 else "numeric"


def _is_rough(counts: np.ndarray) -> bool:
    """Neighbouring amounts are about equally common. Neighbouring ids need not be."""
    left, right = counts[:-1], counts[1:]
    common = left + right >= 20
    left, right = left[common], right[common]
    jumps = (np.abs(left - right) > 3 * np.sqrt(left + right)) & (
        np.maximum(left, right) > 1.5 * np.minimum(left, right)
    )
    return len(jumps) >= 8 and jumps.mean() > 0.4
