"""`autoctr preprocess`: encode a data set into the cache."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import PreprocessSettings
from autoctr_cli.core.progress import Watcher, unwatched
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.data.store.demo import NEW_ROWS_FILE
from autoctr_cli.runs.directory import choose_folder, new_run
from autoctr_cli.workflows.setup import record_run


@dataclass(frozen=True)
class PreprocessResult:
    folder: Path
    store: Store


def preprocess(settings: PreprocessSettings, watch: Watcher = unwatched) -> PreprocessResult:
    folder = choose_folder(settings.out, "preprocess")
    store = settings.store()
    with new_run(folder):
        record_run(folder, "preprocess", settings, store, {"cache": str(store.folder)})
        if settings.dataset.generate:
            shutil.copyfile(store.folder / NEW_ROWS_FILE, folder / NEW_ROWS_FILE)
    return PreprocessResult(folder, store)
