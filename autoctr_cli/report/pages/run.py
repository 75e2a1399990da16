"""Read a stored run, and add what every page says of it: its data, and the command that repeats it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.roles import Notices
from autoctr_cli.report.caveats import data_caveats
from autoctr_cli.report.label_tables import label_counts
from autoctr_cli.report.page import Code, Headline, Page, Part, Sections, Table
from autoctr_cli.runs.directory import MODEL_COMMANDS, read_config, read_manifest
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.cache import cached_folder
from autoctr_cli.store.sizes import LabelSummary, SplitSize
from autoctr_cli.studies.variants import data_name

# Takes a command's name and config, and returns its shell line and the keys that no override could set.
CommandFormatter = Callable[[str, Mapping[str, Any]], tuple[str, list[str]]]

COMMANDS = (*MODEL_COMMANDS, "search", "baselines", "rank-consistency", "compare", "transfer")
_PATHS = ("run", "architecture", "base", "baselines")  # the keys that are stored as they were typed


@dataclass(frozen=True)
class _Data:
    """What a manifest says of a run's data."""

    fingerprint: str
    splits: Annotated[dict[Literal["train", "valid", "test"], SplitSize], Field(min_length=3)]
    columns: list[str]
    labels: dict[str, LabelSummary] = field(default_factory=dict)  # empty for a single label


@dataclass(frozen=True)
class _Manifest:
    """What every manifest says of its run."""

    command: str
    created: str
    versions: dict[str, str]
    started_in: str
    caveats: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    """A run directory of any kind, as the subject of a page.

    Example::

        page = model_page(Run.read(Path("runs/model")))
    """

    folder: Path
    manifest: dict[str, Any]
    config: dict[str, Any]
    about: _Manifest
    format_command: CommandFormatter | None
    notices: Notices | None = None  # a model keeps them; other runs look them up

    @classmethod
    def read(cls, folder: Path, format_command: CommandFormatter | None = None) -> "Run":
        """Read the run in `folder`. Its page shows a command line only if `format_command` is given."""
        manifest = read_manifest(folder, *COMMANDS)
        about = parse(_Manifest, manifest, f"The manifest of {folder}")
        return cls(folder, manifest, read_config(folder, *COMMANDS), about, format_command)

    @functools.cached_property
    def spec(self) -> DatasetSpec:
        """The `dataset` settings of the run."""
        return parse(DatasetSpec, self.config.get("dataset"), f"The dataset of {self.folder}")

    @functools.cached_property
    def data(self) -> _Data:
        """The sizes and columns of the run's data, from its manifest."""
        return parse(_Data, self.manifest.get("data"), f"The manifest of {self.folder}")

    def place(self, path: str) -> Path:
        """Resolve a path of the run's config from the directory in which the run was started."""
        return Path(self.about.started_in, Path(path).expanduser())

    def page(self, title: str, headline: Headline, caveats: list[str], sections: Sections) -> Page:
        """Return a page with these parts, the run's stored caveats, and a last section on repeating it."""
        versions = ", ".join(f"{name} {version}" for name, version in self.about.versions.items())
        made = f"It was run on {self.about.created[:10]}, with {versions}."
        if self.about.command not in ("compare", "transfer"):
            made += " Under a time budget, a faster or slower machine may give another result."
        again = [*self.command(), *sections.pop("Reproduce", ()), made]
        return Page(title, headline, [*self.about.caveats, *caveats], sections | {"Reproduce": again})

    def data_page(self, kind: str, headline: Headline, caveats: list[str], sections: Sections) -> Page:
        """Return the page of a run on one data set, with that data's caveats and a section on it."""
        notices = self.notices or self._stored_notices()
        caveats = [*(notices.warnings if notices else ()), *data_caveats(self.spec), *caveats]
        if not notices:
            caveats.append(
                "Suspected leaks and automatically dropped columns are not shown: the run's cache is gone."
            )
        dropped = dict.fromkeys(self.spec.outcome_columns, "an outcome, which is read only of earlier rows")
        dropped |= dict.fromkeys(self.spec.drop, "listed in dataset.drop")
        dropped |= notices.dropped if notices else {}
        title = f"{kind} on {data_name(plain(self.spec))}"
        sections = sections | {"Data": self._data(dropped)}
        return self.page(title, headline, caveats, sections)

    def command(self) -> list[Part]:
        """Return the command line that repeats the run from any directory, or say why there is none."""
        stored = "The settings are in the run's config.yaml."
        if not self.format_command:
            return [stored]
        config = dict(self.config)
        for key in _PATHS:
            value = config.get(key)
            if isinstance(value, str) and value not in ("auto", "none") and self.place(value).exists():
                config[key] = str(self.place(value))
        if isinstance(config.get("runs"), list):
            config["runs"] = [str(self.place(str(path))) for path in config["runs"]]
        try:
            line, unset = self.format_command(self.about.command, config)
        except UserError as error:
            return [f"{stored} This installation cannot repeat them: {error}"]
        return [Code(line), *([f"No override can set {', '.join(unset)}. {stored}"] if unset else [])]

    def _stored_notices(self) -> Notices | None:
        """Return the data's warnings and dropped columns, or None if neither cache nor manifest has them.

        The cache comes first, because it also has the warnings about derived features.
        """
        try:
            cache = self.place(str(self.config.get("cache")))
            return Store(cached_folder(self.data.fingerprint, cache)).summary.notices
        except (UserError, OSError):
            recorded = (self.manifest["data"].get("roles") or {}).get("notices")
            return parse(Notices, recorded, f"The manifest of {self.folder}") if recorded else None

    def _data(self, dropped: Mapping[str, str]) -> list[Part]:
        """Return the section on the data. `dropped` has the reason for each column that was left out."""
        spec = self.spec
        uses_test_rows = self.about.command in (*MODEL_COMMANDS, "baselines")
        sizes = {name: size for name, size in self.data.splits.items() if uses_test_rows or name != "test"}
        files = (spec.path, spec.valid_path, spec.test_path, spec.profile_path)
        facts = {
            "Source": ", ".join(filter(None, files)) or "synthetic rows, split at random",
            "Labels" if spec.is_multi_label else "Label": ", ".join(spec.label_names),
            "Columns": ", ".join(self.data.columns),
            "Ignored columns": ", ".join(f"{name} ({why})" for name, why in dropped.items()),
        }
        if spec.is_multi_label:
            table = label_counts(self.data.labels, list(sizes))
        else:
            rows = [
                (name, f"{size.log_rows:,}", f"{size.click_rate:.2%}")
                for name, size in sizes.items()
                if size.rows
            ]
            table = Table(("split", "rows", "unweighted click rate" if spec.weight else "click rate"), rows)
        return [{name: text for name, text in facts.items() if text}, table]
