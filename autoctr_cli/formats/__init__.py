"""The version of each stored file, and every migration.

Stored files are read through these formats, so the rest of the package knows the current versions alone.
"""

from autoctr_cli.formats import baselines, encoder, journal, manifest, memory_features
from autoctr_cli.formats.format import Format

# A model, and the files that describe it
MODEL = Format(7)
ENCODER = Format(
    7, {1: encoder.list_fields, 4: encoder.keep_former_readings, 5: encoder.list_labels_and_features}
)
MEMORY = Format(5, former_owners={3: memory_features.former_owner})  # `label_axis.py` migrates its arrays
LEDGER = Format(2)
METRICS = Format(2)
DIAGNOSTICS = Format(3)
# `label_axis.py` migrates their logits.
BASELINES = Format(4, {1: baselines.flag_cut_short, 3: baselines.flag_still_improving})
UPDATE = Format(2)
UNRESOLVED_ROWS = Format(1)

# What is exported and served
BUNDLE = Format(3)
ONNX_ENCODER = Format(3)
ONNX_ENCODER_WITHOUT_WORDS = Format(2)  # which a file keeps if it can, so that older clients still take it
OBSERVED_LOG = Format(3)

# A run directory and its search
RUN = Format(2, {1: manifest.record_data})  # the manifest; `settings.py` migrates the config
ARCHITECTURE = Format(5)
JOURNAL = Format(3, {2: journal.name_kind})
SELECTIONS = Format(3, {1: memory_features.name_families})
WIDENING = Format(2)
LIBRARY_ENTRY = Format(3, {2: baselines.flag_still_improving_entry})  # `label_axis.py` migrates its logits
PORTFOLIO = Format(2)

# The results of the other commands
COLUMNS = Format(1)
EVALUATION = Format(1)
STUDY_JOURNAL = Format(1)
CONSISTENCY = Format(1)
HEAD_TO_HEAD = Format(1)

# The cache. These versions are part of the file names, so an older entry is built again and never migrated.
DATA_CACHE = Format(4)
TEXT_CACHE = Format(1)
WARM_START = Format(1)
COST_MODEL = Format(1)
