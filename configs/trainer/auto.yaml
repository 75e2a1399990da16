# autoctr search trainer=auto trainer.width=16
# Every key that says `auto` is tuned. A value fixes it.
max_epochs: 24
epochs: auto
lr: auto
schedule: auto # one_cycle, or constant with a stop at the first rise in validation logloss
batch_size: auto
embedding_l2: auto # on the whole table
weight_decay: auto # on the blocks' matrices
dropout: auto
batch_norm: auto
width: auto # of the embeddings
rare_below: auto # values seen less often share the unknown row
bins: auto # quantile bins per numeric column, embedded as extra fields
linear: auto # the scale of a per-value term added to the logit; 0 for none
base_rate_head: true # start by predicting the click rate
validate_within_epochs: true # on large data
