"""Write the config and the manifest of a run that reads a data set."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib

from autoctr_cli.config.commands import PreprocessSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.runs.directory import describe


def stored_config(settings: PreprocessSettings) -> dict[str, Any]:
    """With absolute paths, so that the run can be used from any folder."""
    cache = str(Path(settings.cache).expanduser().absolute())
    return plain(replace(settings, cache=cache, dataset=settings.dataset.anchored()))


def record_run(
    folder: Path, command: str, settings: PreprocessSettings, store: Store, facts: Mapping[str, Any]
) -> None:
    hardware = plain(settings.hardware()) | {"cores": joblib.cpu_count(), "workers": settings.worker_count()}
    summary = plain(store.summary)
    data = {
        "fingerprint": summary["fingerprint"],
        "splits": summary["splits"],
        "columns": store.encoder.columns,
        "numeric": len(store.encoder.numeric),
        "categorical": len(store.encoder.categorical),
        "features": {
            role: [c.name for c in getattr(store.encoder, role)] for role in ("numeric", "categorical")
        },
    }
    describe(folder, command, stored_config(settings), {"data": data, "hardware": hardware, **facts})
