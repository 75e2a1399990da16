"""Export one ONNX file that takes the log's own columns, as strings and numbers, and encodes them itself.

`file` puts the nodes from `reading` in front of the model's graph. Those are written with the builder in
`nodes`. They parse strings with `text` and times with `moments`, and find ids in the tables from `lookups`.
This repeats the feature code in ONNX's operators, so each export is compared with that on `probe`'s rows.

A graph cannot raise an error. A row with a cell that it cannot read gets the probability NaN instead.
"""
