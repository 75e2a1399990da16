"""Read files, folders, frames and dicts as chunks of raw cells.

A cell is one value of one row, as its source wrote it. A `chunk.Chunk` is some rows of named Arrow columns.
Its `Dialect` holds the settings that say how to read them, such as the separator and the time zone.

| Step | Modules |
|---|---|
| Find the files | `paths`, helped by `sidecars`, `spark`, `lakes` and `delta` |
| Read a file | `reader`, which picks `text`, `json_lines` or `parquet` |
| Parse delimited text | `streams`, `layout`, `records`, `totals` and `text`, in that order |
| Give each listed candidate a row | `candidates` |
| Read rows in memory | `frames` and `dicts`, helped by `objects` |
| Interpret the cells | `cells`, helped by `values`, `lists`, `temporal` and `durations` |
"""
