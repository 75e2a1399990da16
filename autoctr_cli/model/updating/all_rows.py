"""Train a model's members again on all the rows of its data, once it has been scored."""

import functools
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.splits import SPLITS, TRAIN, Log
from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.workers import Workers
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.growth import NEW_COUNT, with_new_values
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.learners.base import NETWORK, StoredMember
from autoctr_cli.learners.fitting import Learner
from autoctr_cli.learners.fitting.designs import OtherDesign
from autoctr_cli.learners.fitting.network import fit_network
from autoctr_cli.learners.network import stored_candidate
from autoctr_cli.model.entries import LibraryEntry
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.members import unchanged
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.store.arrays import TIMES, Store, write_store

log = logging.getLogger(__name__)

_CHECKED_ROWS = 2000


def on_all_rows(
    model: Model,
    entries: Sequence[LibraryEntry],
    store: Store,
    source: Log,
    workers: Workers,
    scratch: Path,
    seed: int,
    deadline: float,
) -> tuple[Model, float]:
    """The new model, and the weight of the members that there was time for. The others stay as they are.

    `entries` are those of its members. Weights, calibration and stopping points stay as validation chose.
    """
    source, spec = source.cut_by_time(), source.spec
    grown = with_new_values(
        store.encoder, (chunk for chunk, _ in _held_out(source, store.encoder)), NEW_COUNT, spec.max_values
    )
    data = TrainingData(_merged(store, grown, source, scratch), model.types)
    members = [unchanged(each, store.encoder, grown) for each in model.members]
    done, growth = list[float](), data.train_rows / store.summary.splits["train"].rows

    def job(number: int, entry: LibraryEntry) -> Job:
        learner, took = _learner(model, number, entry, store), entry.fitting.own_seconds

        def start() -> Task | None:
            if (left := deadline - time.monotonic()) < growth * took:
                return None
            return functools.partial(
                _fit, learner, data, workers.hardware, derive_seed(seed, "refit", number), left
            )

        def finish(result: StoredMember | Failure) -> None:
            if isinstance(result, Failure):
                log.warning("A member could not be trained again, and stays as it is: %s", result.reason)
            else:
                members[number] = result
                done.append(model.weights[number])

        return Job("Training on all the rows", start, finish)

    run_jobs(workers.executor, [job(*each) for each in enumerate(entries)], lambda: deadline)
    refitted = model.with_members(grown, members)
    refitted.memory = model.memory and replace(model.memory, training_only=None)
    return refitted, sum(done)


def _learner(model: Model, number: int, entry: LibraryEntry, store: Store) -> Learner:
    if entry.stored.kind != NETWORK:
        return OtherDesign.of(model.members[number], settled=True).learner
    architecture, recipe = stored_candidate(entry.stored)
    if recipe.schedule == "constant":  # it stopped an epoch after its best
        epochs = round(entry.fitting.outcome.rows_seen / store.summary.splits["train"].rows)
        recipe = replace(recipe, epochs=max(epochs - (epochs < recipe.epochs), 1))
    return functools.partial(fit_network, Candidate(architecture, recipe))


def _fit(learner: Learner, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> StoredMember:
    return learner(data, hardware, seed, seconds).member.dump()


def _held_out(source: Log, encoder: Encoder) -> Iterator[tuple[Chunk, str]]:
    """Each split's chunks are in the order of the store."""
    for chunk, splits in source.chunks([*encoder.read, *filter(None, [source.spec.weight])]):
        for number in np.unique(splits[splits != TRAIN]):
            yield chunk.where(splits == number), SPLITS[number]


def _merged(store: Store, grown: Encoder, source: Log, folder: Path) -> Store:
    """All the rows as training rows, each with what it recalled. The other two splits only repeat a few."""

    def piece(split: str, at: np.ndarray, chunk: Chunk | None = None) -> Rows:
        rows = store.rows(split)
        encoded = rows.take(at)
        if chunk:
            ids = grown.encode(chunk).ids
            encoded.ids[:, : ids.shape[1]] = ids
        return rows.stored_with(encoded, at)

    def pieces() -> Iterator[dict[str, Rows]]:
        yield from ({"train": piece("train", at)} for at in store.rows("train").pieces())
        done = dict.fromkeys(SPLITS, 0)
        for chunk, split in _held_out(source, grown):
            yield {"train": piece(split, (at := np.arange(len(chunk)) + done[split]), chunk)}
            done[split] = at[-1] + 1
            order.append((split, at))
        yield dict.fromkeys(SPLITS[1:], piece("valid", checked))

    valid, order = store.rows("valid"), [("train", np.arange(store.summary.splits["train"].rows))]
    subset = valid.sample(_CHECKED_ROWS, np.random.default_rng(0)).subset
    checked = np.arange(len(valid)) if subset is None else subset
    write_store(folder, grown, pieces(), store.summary, source.spec.name)
    if valid.all_times is not None:
        np.concatenate([store.rows(split).times[at] for split, at in order]).tofile(folder / f"train.{TIMES}")  # type: ignore[index]
    return Store(folder)
