"""What every tool is told about a prepared data set."""

import json
from dataclasses import dataclass, field
from pathlib import Path

SPLITS = ("train", "valid", "test")
FILE = "description.json"
LIST_SEPARATOR = "|"


@dataclass(frozen=True)
class Description:
    """The content of description.json, which lies beside train.parquet, valid.parquet and test.parquet."""

    label: str
    categorical: list[str]
    numeric: list[str] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)
    time: str | None = None
    user: str | None = None
    item: str | None = None
    preset: str | None = None  # autoctr's `dataset=`, with which it reads the original files

    @property
    def columns(self) -> list[str]:
        return [self.label, *filter(None, [self.time]), *self.categorical, *self.numeric, *self.lists]

    @classmethod
    def read(cls, folder: Path) -> "Description":
        return cls(**json.loads((folder / FILE).read_bytes()))
