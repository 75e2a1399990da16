# autoctr search trainer=paper
# The recipe of the paper's Appendix C.2.
max_epochs: 50
epochs: 50
lr: 0.001
schedule: constant
batch_size: 4096
embedding_l2: 0.0
weight_decay: 0.0
dropout: 0.0
batch_norm: false
width: 16
rare_below: dataset # dataset.rare_below
bins: 0
linear: 0.0
base_rate_head: false
validate_within_epochs: false
