"""Turn a log's raw cells into the arrays that models read.

Start with `encoder.Encoder`, which does that for any rows, and with `rows.Rows`, which holds encoded rows
with their labels. The other modules fall into three groups:

- An encoder's parts and files: `columns`, `derived` and `encoder_storage`.
- Fitting an encoder: `fitting` leads through `scan`, `counting`, `request_counts` and `suspects`. `growth`
  extends one later.
- New rows: `intake` prepares them, `respelling` mends their categories, and `surprises` warns of changes.

These terms are used throughout:

- A *field* is one categorical input, with its own vocabulary. A timestamp column gives two: hour and weekday.
- A *key* is the normalised text of a categorical value, and an *id* is its number in the field's vocabulary.
- A *slot* is one column of the array of ids. A category takes one slot, and a list one for each item.
- A chunk is *joined* once the columns of the side tables have been added to it.
- The *memory* holds point-in-time counts and histories of earlier rows. It lives in `features.memory`.
- A *member* is one network, tree model or linear model of an ensemble.
"""
