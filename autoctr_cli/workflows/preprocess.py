"""`autoctr preprocess`: encode a data set into the cache."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.data.demo import NEW_ROWS_FILE
from autoctr_cli.data.store import Store
from autoctr_cli.progress import Watcher, unwatched
from autoctr_cli.runs.directory import choose_folder, claimed
from autoctr_cli.workflows.record import record_run
from autoctr_cli.workflows.settings import PreprocessSettings


@dataclass(frozen=True)
class Preprocessed:
    folder: Path
    store: Store


def preprocess(settings: PreprocessSettings, watch: Watcher = unwatched) -> Preprocessed:
    folder = choose_folder(settings.out, "preprocess")
    store = settings.store()
    with claimed(folder):
        record_run(folder, "preprocess", settings, store, {"cache": str(store.folder)})
        if settings.dataset.generate:
            shutil.copyfile(store.folder / NEW_ROWS_FILE, folder / NEW_ROWS_FILE)
    return Preprocessed(folder, store)
