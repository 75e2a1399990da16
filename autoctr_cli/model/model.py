"""The delivered model: an encoder, one or more members and a calibration, in a movable folder."""

import hashlib
import json
import math
import shutil
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from autoctr_cli import formats
from autoctr_cli.config.dataset import KeyColumns, Rate
from autoctr_cli.core.checked import Checked, NonNegative, parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import adding_files, file_digest, write_file
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.encoder_storage import load_encoder, save_encoder
from autoctr_cli.features.encoding.surprises import Shares
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.storage import LEDGER_FILE, empty_ledger, ledger_in, save_ledger
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import latest_time, overlap_notice
from autoctr_cli.features.memory.storage import BEFORE_TEST_FILE, MEMORY_FILE, load_memory, save_memory
from autoctr_cli.learners.base import NETWORK, StoredMember
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.model.calibration import Calibration, calibrated
from autoctr_cli.nn.blocks.catalogue import TypeConfigs, buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.runs.directory import MODEL_INDEX, how_to_finish

MARGIN = 1e-9  # a probability of exactly 0 or 1 would give its reader an infinite logloss


@dataclass(frozen=True)
class _Index(Checked):
    """The content of model.json."""

    # Each network's settings, the sha256 of its file, and its weight or that in each label.
    networks: tuple[dict[str, Any], ...]
    calibration: Calibration
    block_types: dict[str, dict[str, Any]]
    negative_rate: Rate = 1.0
    key_columns: KeyColumns = field(default_factory=KeyColumns)
    files: dict[str, str] = field(default_factory=dict)  # the sha256 of each of the encoder's files
    usual: dict[str, Shares] = field(default_factory=dict)  # of each column, in validation
    others: tuple[dict[str, Any], ...] = ()  # likewise for the other members, each with its kind
    other_calibrations: tuple[Calibration, ...] = ()  # of the labels after the main one
    has_ledger: bool = False  # a model without one begins a new ledger when it is opened


class Model:
    """Predicts each label by a calibrated, weighted mean of its members' logits.

    The main label's weightiest member comes first. Logits and probabilities are [rows, labels].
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
        """`weights` has each member's in each label. By default they are equal."""
        self.types = buildable_types(block_types)
        given = np.array(weights or np.ones((len(members), len(encoder.chains))), np.float64)
        order = np.argsort(-given[:, 0], kind="stable")
        self.label_weights: np.ndarray = given[order] / [math.fsum(each) for each in given.T]
        self.weights: list[float] = self.label_weights.mean(1).tolist()
        self.members = [members[number].load(encoder, self.types) for number in order]
        self.networks = [each.core for each in self.members if isinstance(each.core, NetworkMember)]
        self.encoder = encoder.without_rare(min(member.rare_below for member in self.members))
        self.calibrations, self.key_columns = list(calibrations), KeyColumns()
        self.usual: dict[str, Shares] = {}
        self.memory: Memory | None = None
        self.ledger: Ledger = empty_ledger(self.encoder)  # the impressions that it has counted
        self._memory_folder = Path()
        self._stored_memory: weakref.ref[Memory] | None = None  # the one that was read from that folder
        self.negative_rate = negative_rate  # the share of the non-clicks that its log kept
        used = {block.type for each in self.networks for block in each.candidate.architecture.blocks}
        self.block_types = {name: dict(config) for name, config in block_types.items() if name in used}

    def with_members(self, encoder: Encoder, members: Sequence[StoredMember]) -> "Model":
        """The same, without its memory, for these members in the place of its own."""
        weights = self.label_weights.tolist()
        model = Model(encoder, members, self.block_types, self.calibrations, self.negative_rate, weights)
        model.key_columns, model.usual = self.key_columns, self.usual
        model.ledger = self.ledger
        return model

    @property
    def left_out(self) -> list[str]:
        """The encoder's columns that no member reads. What is derived may depend on any of them."""
        if self.encoder.derived:
            return []
        read = {name for member in self.members for name in member.reads}
        return [name for name in self.encoder.features if name not in read]

    def open_memory(self, folder: Path) -> None:
        """That of a model's folder or of a store, if the encoder has one."""
        if design := self.encoder.derived.memory:
            self.memory, self._memory_folder = load_memory(folder / MEMORY_FILE, design), folder
            self._stored_memory = weakref.ref(self.memory)

    def memory_before_test(self) -> Memory | None:
        """Only a live memory has one, and a model works without it."""
        path = self._memory_folder / BEFORE_TEST_FILE
        return load_memory(path, self.memory.design) if self.memory and path.exists() else None

    def encode(self, chunk: Chunk, warn: Callable[[str], None]) -> tuple[Encoded, int | None]:
        """Return a joined chunk with what the memory recalls of it, and its latest time if it has one."""
        encoded, memory = self.encoder.encode(chunk), self.memory
        if not memory:
            return encoded, None
        events = self.encoder.events(chunk, needs_times=False)
        if notice := overlap_notice(memory, events.times):
            warn(notice)
        return encoded.with_memory(memory.look_up(events.values, events.times)), latest_time(events.times)

    def logits(self, encoded: Encoded, hardware: Hardware, count: int | None = None) -> np.ndarray:
        """For rows that are sampled as the training rows were. With `count`, of the first members alone."""
        return calibrated(self.calibrations, self.blend(encoded, hardware, count), self.encoder.chains)

    def blend(self, encoded: Encoded, hardware: Hardware, count: int | None = None) -> np.ndarray:
        """Before calibration, and of each label given the one that it follows."""
        each = [member.logits(encoded, hardware) for member in self.members[:count]]
        return mixed(each, self.label_weights[:count])

    def probabilities(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        """For rows as they occur, with all their non-clicks."""
        return expit(self.logits(encoded, hardware) + math.log(self.negative_rate)).clip(MARGIN, 1 - MARGIN)

    def save(self, folder: Path) -> None:
        """The index comes last, so a folder that has one is whole. It needs no column that was left out."""
        with adding_files(folder) as draft:
            save_encoder(self.encoder.only(set(self.encoder.features) - set(self.left_out)), draft)
            files = {path.name: file_digest(path) for path in sorted(draft.iterdir())}
        save_ledger(folder / LEDGER_FILE, self.ledger)
        if self.memory:  # its files hold their own checksums, so they can be replaced alone
            save_memory(folder / MEMORY_FILE, self.memory.settle())
            # Once it has observed more, going back to before the test rows would lose too much.
            earlier = self._memory_folder / BEFORE_TEST_FILE
            if self._stored_memory and self._stored_memory() is self.memory and earlier.exists():
                shutil.copyfile(earlier, folder / BEFORE_TEST_FILE)
        networks, others = list[dict[str, Any]](), list[dict[str, Any]]()
        for stored, weight in zip(
            (each.dump() for each in self.members), self.label_weights.tolist(), strict=True
        ):
            entries, kind = (networks, {}) if stored.kind == NETWORK else (others, {"kind": stored.kind})
            write_file(folder / f"{stored.kind}-{len(entries)}.safetensors", stored.weights)
            facts = {
                "weight": weight if self.encoder.is_multi_label else weight[0],
                "sha256": hashlib.sha256(stored.weights).hexdigest(),
            }
            entries.append(kind | stored.settings | facts)
        shared = (
            self.calibrations[0],
            self.block_types,
            self.negative_rate,
            self.key_columns,
            files,
            self.usual,
        )
        index = _Index(tuple(networks), *shared, tuple(others), tuple(self.calibrations[1:]), has_ledger=True)
        content = plain(index)
        formats.MODEL.write(folder / MODEL_INDEX, content | {"sha256": _index_digest(content)})

    @classmethod
    def load(cls, folder: Path) -> "Model":
        if not is_model(folder):
            cure = f"Name the folder that `fit` or `final-fit` wrote.{how_to_finish(folder)}"
            raise UserError(f"model: {folder} has no {MODEL_INDEX}. {cure}")
        index, members, shares = _verified_index(folder), [], []
        for number, entry in (*enumerate(index.networks), *enumerate(index.others)):
            path = folder / f"{(kind := entry.pop('kind', NETWORK))}-{number}.safetensors"
            weight = entry.pop("weight", 1.0)
            listed = weight if index.other_calibrations else [weight]
            shares.append(parse(list[NonNegative], listed, str(folder / MODEL_INDEX)))
            weights = path.read_bytes() if path.is_file() else b""
            if hashlib.sha256(weights).hexdigest() != entry.pop("sha256", None):
                raise UserError(f"{path} is missing or damaged. Copy the model again.")
            members.append(StoredMember(kind, entry, weights))
        encoder, calibrations = load_encoder(folder), [index.calibration, *index.other_calibrations]
        try:
            model = cls(encoder, members, index.block_types, calibrations, index.negative_rate, shares)
        except RuntimeError:
            raise UserError(
                f"{folder} is damaged: its weights do not fit {MODEL_INDEX} and the encoder."
            ) from None
        model.key_columns, model.usual = index.key_columns, index.usual
        model.open_memory(folder)
        model.ledger = ledger_in(folder, encoder, model.memory)
        return model


def mixed(logits: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean [rows, labels] of some members' logits, under weights [members, labels].

    A member of one label has logits [rows, 1], and weight only in that label. A label in which no member has
    weight gets the logit 0.
    """
    total = np.sum([member_logits * shares for member_logits, shares in zip(logits, weights, strict=True)], 0)
    total /= np.maximum(weights.sum(0), 1e-300)
    return total


def _verified_index(folder: Path) -> _Index:
    path = folder / MODEL_INDEX
    content = formats.MODEL.read(path)
    digest = content.pop("sha256", None)
    index = parse(_Index, content, str(path))
    edited = (digest or "files" in content) and digest != _index_digest(content)
    if edited or not (index.networks or index.others):
        raise UserError(f"{path} is damaged or was edited. Copy the model again.")
    for name, expected in index.files.items():
        if not (folder / name).is_file() or file_digest(folder / name) != expected:
            raise UserError(f"{folder / name} is missing, damaged or was edited. Copy the model again.")
    if index.has_ledger and not (folder / LEDGER_FILE).is_file():
        raise UserError(f"{folder / LEDGER_FILE} is missing. Copy the model again.")
    return index


def _index_digest(content: dict[str, Any]) -> str:
    """Of all that decides a score, however the JSON is laid out."""
    deciding = {key: value for key, value in content.items() if key != "key_columns"}
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()


def is_model(folder: Path) -> bool:
    return (folder / MODEL_INDEX).is_file()
