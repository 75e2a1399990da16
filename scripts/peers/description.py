"""The description of a prepared data set: the roles of its columns, which are the same for every tool."""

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
    lists: list[str] = field(default_factory=list)  # columns whose cells are items joined by LIST_SEPARATOR
    time: str | None = None
    user: str | None = None
    item: str | None = None
    preset: str | None = None  # if set, autoctr reads the original files with this option of `dataset=`

    @property
    def columns(self) -> list[str]:
        """The columns of the prepared files, in their order."""
        return [self.label, *filter(None, [self.time]), *self.categorical, *self.numeric, *self.lists]

    @classmethod
    def read(cls, folder: Path) -> "Description":
        """Read the description in the folder of a prepared data set."""
        return cls(**json.loads((folder / FILE).read_bytes()))
