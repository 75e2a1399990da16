"""Answer HTTP requests with a bundle.

A request passes through these modules in order:

- `listener` and `connections` accept its connection, and close it if the client is silent or too slow.
- `gate` applies the rules of `access`, limits the size of the body and records the `metrics`.
- `bodies` parses its JSON, and `app` routes it.
- `service` holds the model in use, and swaps in a new one when the files change.

`server` puts these together and runs them. Rows that are sent to /observe are written to a log
(`observations`). After a restart or a swap, `replay` gives them to the model, starting from one of the
`snapshots` if it can.
"""
