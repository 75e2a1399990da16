"""Hold the delivered model, which is an encoder, an ensemble and a calibration, and store it in a folder.

The folder needs nothing outside itself, so it can be moved. Its index, model.json, lists the members and
holds the checksums of their files and of the encoder's.
"""

import functools
import hashlib
import json
import math
import shutil
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from autoctr_cli import formats
from autoctr_cli.config.dataset import KeyColumns, Rate
from autoctr_cli.core.checked import Checked, NonNegative, parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import adding_files, file_digest, write_file
from autoctr_cli.core.metrics import unconditional_logits
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.encoder_storage import load_encoder, save_encoder
from autoctr_cli.features.encoding.placement import placed
from autoctr_cli.features.encoding.surprises import MissingAndUnseen
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.storage import LEDGER_FILE, empty_ledger, ledger_in, save_ledger
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import latest_time, overlap_notice
from autoctr_cli.features.memory.storage import BEFORE_TEST_FILE, MEMORY_FILE, load_memory, save_memory
from autoctr_cli.features.scorer import PROBABILITY_MARGIN, Scorer
from autoctr_cli.learners.base import NETWORK, StoredMember
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.model.calibration import Calibration, calibrated
from autoctr_cli.nn.blocks.catalogue import TypeConfigs, buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import blocks_across
from autoctr_cli.runs.directory import MODEL_INDEX, how_to_finish

_TINY_WEIGHT = 1e-300  # avoids dividing by 0 in a label in which no member has weight


@dataclass(frozen=True)
class _Index(Checked):
    """The content of model.json.

    Attributes:
        networks: An entry for each network, with its settings, the `sha256` of its file and its `weight`. In
            a multi-label model, that is a list with a weight for each label.
        calibration: The calibration of the main label.
        block_types: The configuration of each block type that the networks use.
        negative_rate: The share of non-clicks that the training log kept.
        key_columns: The names of the log's time, user and item columns.
        files: The sha256 of each of the encoder's files, by file name.
        usual: Each column's shares of missing and unseen values in the validation rows.
        others: An entry like a network's for each other member, which also has its `kind`.
        other_calibrations: The calibrations of the labels after the main one.
        has_ledger: Whether the folder must hold a ledger. A model without one begins a new one on loading.
    """

    networks: tuple[dict[str, Any], ...]
    calibration: Calibration
    block_types: dict[str, dict[str, Any]]
    negative_rate: Rate = 1.0
    key_columns: KeyColumns = field(default_factory=KeyColumns)
    files: dict[str, str] = field(default_factory=dict)
    usual: dict[str, MissingAndUnseen] = field(default_factory=dict)
    others: tuple[dict[str, Any], ...] = ()
    other_calibrations: tuple[Calibration, ...] = ()
    has_ledger: bool = False


class Model:
    """An ensemble that predicts each label by a calibrated, weighted mean of its members' logits.

    It works on encoded rows, and its logits and probabilities are [rows, labels]. To score tables or dicts,
    use `Predictor`.

    Attributes:
        encoder: What turns raw columns into arrays. It omits the values that are too rare for every member.
        members: The members, in descending order of their weight in the main label.
        networks: The networks among them, each without its `DerivedMember` wrapper.
        label_weights: The weights as [members, labels]. Those of each label add up to 1.
        weights: Each member's mean weight over the labels.
        calibrations: The calibration of each label.
        negative_rate: The share of non-clicks that the training log kept.
        key_columns: The names of the log's time, user and item columns.
        usual: Each column's shares of missing and unseen values in the validation rows. New rows that are far
            from those get a warning.
        memory: The point-in-time counts and histories that some features are looked up in, or None. A *live*
            memory is fed with new outcomes as they arrive, and a *frozen* one changes only in an update.
        ledger: The record of the impressions that the model has counted, so that none is counted twice.
        types: The block types that networks can be built of, by name.
        block_types: The configurations of the block types that its networks use, as they are stored.

    Example::

        model = Model.load(Path("runs/model"))
        encoded, _ = model.encode(chunk, warn=print)
        probabilities = model.probabilities(encoded, Hardware())
    """

    def __init__(
        self,
        encoder: Encoder,
        members: Sequence[StoredMember],
        block_types: TypeConfigs,
        calibrations: Sequence[Calibration],
        negative_rate: float = 1.0,
        weights: Sequence[Sequence[float]] = (),
    ) -> None:
        """Load the members. `weights` is [members, labels] on any scale, and by default all are equal."""
        self.types = buildable_types(block_types)
        raw_weights = np.array(weights or np.ones((len(members), len(encoder.chains))), np.float64)
        order = np.argsort(-raw_weights[:, 0], kind="stable")
        self.label_weights: np.ndarray = raw_weights[order] / [math.fsum(column) for column in raw_weights.T]
        self.weights: list[float] = self.label_weights.mean(1).tolist()
        self.members = [members[position].load(encoder, self.types) for position in order]
        self.networks = [member.core for member in self.members if isinstance(member.core, NetworkMember)]
        self.encoder = encoder.without_rare(min(member.rare_below for member in self.members))
        self.calibrations = list(calibrations)
        self.negative_rate = negative_rate
        self.key_columns = KeyColumns()
        self.usual: dict[str, MissingAndUnseen] = {}
        self.memory: Memory | None = None
        self.ledger: Ledger = empty_ledger(self.encoder)
        self._memory_folder = Path()
        self._stored_memory: weakref.ref[Memory] | None = None  # the memory as it was read from that folder
        used = {block.type for network in self.networks for block in network.candidate.architecture.blocks}
        self.block_types = {name: dict(config) for name, config in block_types.items() if name in used}

    def with_members(self, encoder: Encoder, members: Sequence[StoredMember]) -> "Model":
        """Return a model in which `members` replace these, position by position.

        It keeps the weights, the calibrations and the ledger. It has no memory until the caller sets one.
        """
        weights = self.label_weights.tolist()
        model = Model(encoder, members, self.block_types, self.calibrations, self.negative_rate, weights)
        model.key_columns = self.key_columns
        model.usual = self.usual
        model.ledger = self.ledger
        return model

    @property
    def looks_across(self) -> bool:
        """Whether a row's score depends on the other rows of its request."""
        return any(member.looks_across for member in self.members)

    @property
    def left_out(self) -> list[str]:
        """The encoder's columns that no member reads, and that a saved model therefore does not ask for."""
        if self.encoder.derived:  # a derived feature may depend on any column
            return []
        read = {name for member in self.members for name in member.reads}
        return [name for name in self.encoder.features if name not in read]

    def architecture_of(self, network: NetworkMember) -> Architecture:
        """Return a network's architecture as it was built, which without whole requests is row-wise."""
        architecture = network.candidate.architecture
        if network.looks_across:
            return architecture
        across = blocks_across(architecture, self.types)
        row_wise = architecture.without_blocks(across) if across else architecture
        return replace(row_wise, features=replace(row_wise.features, relative=0))

    def open_memory(self, folder: Path) -> None:
        """Load the memory from a model's or a store's folder. Do nothing if the model keeps no memory."""
        if design := self.encoder.derived.kept_memory:
            self.memory = load_memory(folder / MEMORY_FILE, design)
            self._memory_folder = folder
            self._stored_memory = weakref.ref(self.memory)

    def memory_before_test(self) -> Memory | None:
        """Load the memory as it was before the first test row, so that the test rows can be replayed.

        Return None if there is no such file. Only a live memory has one, and a model works without it.
        """
        path = self._memory_folder / BEFORE_TEST_FILE
        return load_memory(path, self.memory.design) if self.memory and path.exists() else None

    def encode(self, chunk: Chunk, warn: Callable[[str], None]) -> tuple[Encoded, int | None]:
        """Encode a chunk that has its side tables joined, and look its features up in the memory.

        The rows get the requests that the chunk is marked with, and any positions that it has. `warn` is
        called if the memory is newer than some rows, which may then see their own labels, and if they are
        much newer than a table of events.

        Returns:
            The encoded rows, and the latest of their times on the memory's clock. That is None if the model
            has no memory, or if the rows have no times.
        """
        encoded = placed(self.encoder, chunk, self.encoder.encode(chunk))
        for notice in self.encoder.joins.stale_notices(chunk).values():
            warn(notice)
        memory = self.memory  # it is read once, since another thread may replace it
        if not memory:
            return encoded, None
        events = self.encoder.events(chunk, needs_times=False)
        if overlap := overlap_notice(memory, events.times):
            warn(overlap)
        return encoded.with_memory(memory.look_up(events.values, events.times)), latest_time(events.times)

    def logits(self, encoded: Encoded, hardware: Hardware, count: int | None = None) -> np.ndarray:
        """Return calibrated logits [rows, labels], for rows whose non-clicks are sampled as in training.

        Rows that share a request are scored together, and a row's position adds its term. If `count` is
        given, only that many members are used, from the first on.
        """
        blend = functools.partial(self.blend, hardware=hardware, count=count)
        return self.as_shown(self.relevance(encoded, blend, self.calibrations), encoded.positions)

    def relevance(
        self, encoded: Encoded, blend: Callable[[Encoded], np.ndarray], calibrations: Sequence[Calibration]
    ) -> np.ndarray:
        """Return the conditional logits [rows, columns] of a `blend`, each column under its calibration.

        A request that is larger than training's is scored in two passes. No position is taken into account.
        """
        score = functools.partial(_calibrated_blend, blend, calibrations)
        return Scorer(score, self.encoder, self.looks_across).relevance(encoded)

    def scorer(self, hardware: Hardware) -> Scorer:
        """Return what ranks a request for real traffic, with the same code as a bundle does."""
        blend = functools.partial(self.blend, hardware=hardware)

        def score(rows: Encoded) -> np.ndarray:
            return _calibrated_blend(blend, self.calibrations, rows) + math.log(self.negative_rate)

        return Scorer(score, self.encoder, self.looks_across)

    def as_shown(self, relevance: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
        """Return the unconditional logits [rows, labels] of rows of this `relevance` in these positions."""
        if self.encoder.position and positions is not None:
            relevance = relevance + self.encoder.position.table[positions]
        return unconditional_logits(relevance, self.encoder.chains)

    def blend(self, encoded: Encoded, hardware: Hardware, count: int | None = None) -> np.ndarray:
        """Return the weighted mean [rows, labels] of the members' logits, or of the first `count` members'.

        It is not calibrated, and the logit of a label that follows another is conditional on the earlier one.
        """
        member_logits = [member.logits(encoded, hardware) for member in self.members[:count]]
        return weighted_mean_logits(member_logits, self.label_weights[:count])

    def probabilities(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        """Return the probabilities [rows, labels] for real traffic, which has all its non-clicks."""
        return self.in_real_traffic(self.logits(encoded, hardware))

    def in_real_traffic(self, logits: np.ndarray) -> np.ndarray:
        """Turn what `logits` or `as_shown` gave into `probabilities`.

        Keeping the share r of the non-clicks divides the odds by r, so log(r) is added to the logits.
        """
        return expit(logits + math.log(self.negative_rate)).clip(PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)

    def save(self, folder: Path) -> None:
        """Write the model into a folder. The index is written last, so a folder that has one is complete."""
        with adding_files(folder) as draft:
            save_encoder(self.encoder.only(set(self.encoder.features) - set(self.left_out)), draft)
            encoder_checksums = {path.name: file_digest(path) for path in sorted(draft.iterdir())}
        save_ledger(folder / LEDGER_FILE, self.ledger)
        self._save_memory(folder)
        networks, others = self._save_members(folder)
        index = _Index(
            networks=tuple(networks),
            calibration=self.calibrations[0],
            block_types=self.block_types,
            negative_rate=self.negative_rate,
            key_columns=self.key_columns,
            files=encoder_checksums,
            usual=self.usual,
            others=tuple(others),
            other_calibrations=tuple(self.calibrations[1:]),
            has_ledger=True,
        )
        content = plain(index)
        formats.MODEL.write(folder / MODEL_INDEX, content | {"sha256": _index_digest(content)})

    def _save_memory(self, folder: Path) -> None:
        """Write the memory's files. They hold their own checksums, so they can be replaced alone."""
        if not self.memory:
            return
        save_memory(folder / MEMORY_FILE, self.memory.settle())
        # Once the memory has observed more rows, going back to before the test rows would lose those.
        is_unchanged = self._stored_memory and self._stored_memory() is self.memory
        before_test = self._memory_folder / BEFORE_TEST_FILE
        if is_unchanged and before_test.exists():
            shutil.copyfile(before_test, folder / BEFORE_TEST_FILE)

    def _save_members(self, folder: Path) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Write each member's file, and return the index's entries for the networks and for the others."""
        networks: list[dict[str, Any]] = []
        others: list[dict[str, Any]] = []
        for member, label_weights in zip(self.members, self.label_weights.tolist(), strict=True):
            stored = member.dump()
            entries = networks if stored.kind == NETWORK else others
            write_file(_member_file(folder, stored.kind, len(entries)), stored.weights)
            entry: dict[str, Any] = {} if stored.kind == NETWORK else {"kind": stored.kind}
            entry |= stored.settings
            entry["weight"] = label_weights if self.encoder.is_multi_label else label_weights[0]
            entry["sha256"] = hashlib.sha256(stored.weights).hexdigest()
            entries.append(entry)
        return networks, others

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """Open a saved model. Raise `UserError`, naming the file, if any is missing, damaged or edited."""
        if not is_model(folder):
            remedy = f"Name the folder that `fit` or `final-fit` wrote.{how_to_finish(folder)}"
            raise UserError(f"model: {folder} has no {MODEL_INDEX}. {remedy}")
        index = _verified_index(folder)
        members, weights = _read_members(folder, index)
        encoder = load_encoder(folder)
        calibrations = [index.calibration, *index.other_calibrations]
        try:
            model = cls(encoder, members, index.block_types, calibrations, index.negative_rate, weights)
        except RuntimeError:  # torch's error for tensors of the wrong names or shapes
            raise UserError(
                f"{folder} is damaged: its weights do not fit {MODEL_INDEX} and the encoder."
            ) from None
        model.key_columns = index.key_columns
        model.usual = index.usual
        model.open_memory(folder)
        model.ledger = ledger_in(folder, encoder, model.memory)
        return model


def is_model(folder: Path) -> bool:
    """Tell whether a folder holds a model that was written to the end."""
    return (folder / MODEL_INDEX).is_file()


def weighted_mean_logits(logits: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean [rows, labels] of some members' logits, under weights [members, labels].

    A member of one label has logits [rows, 1], and weight only in that label. A label in which no member has
    weight gets the logit 0.

    >>> logits = [np.array([[1.0]]), np.array([[3.0]])]
    >>> weighted_mean_logits(logits, weights=np.array([[0.75], [0.25]])).tolist()
    [[1.5]]
    """
    total = np.sum([member_logits * shares for member_logits, shares in zip(logits, weights, strict=True)], 0)
    total /= np.maximum(weights.sum(0), _TINY_WEIGHT)
    return total


def _calibrated_blend(
    blend: Callable[[Encoded], np.ndarray], calibrations: Sequence[Calibration], rows: Encoded
) -> np.ndarray:
    """Return a blend's logits [rows, columns], in which a row that is alone has the row-wise calibration."""
    is_alone = True if rows.requests is None else RequestGroups.of(rows.requests).is_alone
    return calibrated(calibrations, blend(rows), is_alone)


def _member_file(folder: Path, kind: str, number: int) -> Path:
    """Return the path of a member's file. `number` is its position among the networks or the others."""
    return folder / f"{kind}-{number}.safetensors"


def _read_members(folder: Path, index: _Index) -> tuple[list[StoredMember], list[list[float]]]:
    """Read and verify the members' files. Return the members, and their weights as [members, labels]."""
    is_multi_label = bool(index.other_calibrations)
    members = []
    weights = []
    for number, entry in (*enumerate(index.networks), *enumerate(index.others)):
        settings = dict(entry)
        kind = settings.pop("kind", NETWORK)
        weight = settings.pop("weight", 1.0)
        checksum = settings.pop("sha256", None)
        label_weights = weight if is_multi_label else [weight]
        weights.append(parse(list[NonNegative], label_weights, str(folder / MODEL_INDEX)))
        path = _member_file(folder, kind, number)
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != checksum:
            raise UserError(f"{path} is missing or damaged. Copy the model again.")
        members.append(StoredMember(kind, settings, content))
    return members, weights


def _verified_index(folder: Path) -> _Index:
    """Read model.json. Verify its checksum, those of the encoder's files, and that the ledger is there."""
    path = folder / MODEL_INDEX
    content = formats.MODEL.read(path)
    digest = content.pop("sha256", None)
    index = parse(_Index, content, str(path))
    # An index that has checksums of files was also written with its own, so deleting that hides no edit.
    must_match = bool(digest) or "files" in content
    is_edited = must_match and digest != _index_digest(content)
    if is_edited or not (index.networks or index.others):
        raise UserError(f"{path} is damaged or was edited. Copy the model again.")
    for name, expected in index.files.items():
        if not (folder / name).is_file() or file_digest(folder / name) != expected:
            raise UserError(f"{folder / name} is missing, damaged or was edited. Copy the model again.")
    if index.has_ledger and not (folder / LEDGER_FILE).is_file():
        raise UserError(f"{folder / LEDGER_FILE} is missing. Copy the model again.")
    return index


def _index_digest(content: dict[str, Any]) -> str:
    """Return the checksum of an index, however its JSON is laid out. `key_columns` change no prediction."""
    covered = {key: value for key, value in content.items() if key != "key_columns"}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()
