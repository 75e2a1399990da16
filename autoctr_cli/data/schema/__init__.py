"""Work out what a log's columns are, and which split each row belongs to.

| Question | Start at | Helped by |
|---|---|---|
| Which rows are in which split? | `splits` | `event_time`, `time_candidates`, `time_names`, `headers` |
| Which rows are one request? | `request_index` | `requests`, `request_splits` |
| Where are the request and position? | `request_columns` | `request_evidence`, `id_names`, `column_uses` |
| What is each column's role? | `roles` | `sample`, `inference`, `list_forms`, `resolved` |
| Which ids does a cell give? | `fields`, `keys` | |
| When did a row happen? | `times` | `time_text`, `time_numbers`, `day_order` |
| What are a row's labels? | `labels` | `impressions`, `label_values`, `counted_labels` |
| What do files of outcomes add? | `outcomes` | `outcome_*`, `attribution`, `delays` |
| Are the lists of candidates sound? | `candidates` | |
| What do side tables add? | `joins` | `side_*`, `link`, `linking`, `join_keys`, `validity` |
| What do tables of events add? | `event_table` | `event_aggregates`, `event_times`, `running` |
| Does a column leak the label? | `leaks` | |
"""
