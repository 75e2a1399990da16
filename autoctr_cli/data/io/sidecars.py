"""Recognise by their names the files that an export leaves beside its data, and that hold no rows."""

import re
from collections.abc import Sequence
from pathlib import Path

# Spark and Hadoop write these with every job, so leaving them out needs no notice.
_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_.*)|.*\.crc")
_WORK_FOLDER = re.compile(
    r"_(temporary|spark_metadata|delta_log|change_data|symlink_format_manifest|impala_insert_staging)"
    r"|_(task_)?tmp\..*|__magic.*"
)
_SIDECAR = re.compile(
    r"""
    .*manifest                                             # Redshift's UNLOAD puts its prefix in front
    | manifest(-files|-summary)?\.(json|csv|txt|checksum)  # S3 inventories and DynamoDB exports
    | .*[0-9a-f]{12}-manifest\.csv | .*\.metadata          # Athena, after the id of the query
    | .*[._-]manifest\.json
    | (.*[._-])?schema\.(json|ya?ml|ini) | (metadata|dataset_infos?|datapackage|dataset-metadata)\.json
    | .*\.(sql|ddl|avsc)                                   # DuckDB's EXPORT DATABASE, and Sqoop
    | .*\.(md5|sha1|sha256|sha512|checksum) | (md5|sha\d+|check)sums?(\.txt)?
    | success | .*\.(done|success)
    | .*\.(tmp|_copying_|inprogress|crdownload)            # a part that is still being written
    | (readme|licen[cs]e)(\.(md|txt|rst))? | thumbs\.db | desktop\.ini | ~\$.*
    """,
    re.VERBOSE | re.IGNORECASE,
)


def is_writer_file(parts: Sequence[str]) -> bool:
    """Return whether a relative path, given as its parts, is a writer's marker or lies in its work folder."""
    return any(map(_MARKER.fullmatch, parts[-1:])) or any(map(_WORK_FOLDER.fullmatch, parts[:-1]))


def is_hidden(parts: Sequence[str]) -> bool:
    """Apply Spark's rule to the parts of a relative path: a leading `_` hides any name but a partition's."""
    return any(part.startswith("_") and "=" not in part for part in parts)


def is_sidecar(path: Path) -> bool:
    """Return whether a file is named like a manifest, schema, checksum, readme or unfinished part."""
    return bool(_SIDECAR.fullmatch(path.name))
