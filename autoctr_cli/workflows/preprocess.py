"""`autoctr preprocess`: encode a data set into the cache."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import PreprocessSettings
from autoctr_cli.executors.workers import Workers
from autoctr_cli.runs.directory import choose_folder, new_run
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.demo import NEW_ROWS_FILE
from autoctr_cli.workflows.setup import open_variants, record_run, with_split


@dataclass(frozen=True)
class PreprocessResult:
    """What `preprocess` wrote."""

    folder: Path  # the run directory, whose manifest says where in the cache the data is
    store: Store  # the encoded data


def preprocess(settings: PreprocessSettings) -> PreprocessResult:
    """Encode the data set into the cache, unless it is there already, and record the run.

    The demo data also comes with a file of new rows to try `predict` on, which is copied into the run.
    """
    folder = choose_folder(settings.out, "preprocess")
    settings = with_split(settings)
    variants = open_variants(settings)
    store = variants.open(variants.requested_refresh)
    with new_run(folder):
        record_run(folder, "preprocess", settings, variants, store, Workers(settings), cache=store.folder)
        if settings.dataset.generate:
            shutil.copyfile(variants.flat.folder / NEW_ROWS_FILE, folder / NEW_ROWS_FILE)
    return PreprocessResult(folder, store)
