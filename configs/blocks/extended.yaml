# autoctr search blocks=extended
defaults:
  - paper
  - _self_

name: extended
feature_groups: true # blocks choose among dataset.groups, or else among clusters of columns
drop_features: true # an architecture may leave out columns and groups
types: # added to the paper's: each option's values to search; `output` is the type that a block hands on
  mlp:
    layers: [1, 2, 3]
    dropout: [recipe, 0.0, 0.4] # `recipe` is trainer.dropout
    output: [dense, embedding]
  cross:
    units: [32, 64, 128, 256]
    output: [dense, embedding]
  cat:
    output: [dense, embedding]
  outer:
    units: [4, 8, 16]
  attention:
    heads: [1, 2]
    layers: [1, 2]
    units: [8, 16] # per head
    output: [dense, embedding]
  gate:
    units: [16, 32, 64]
    output: [dense, embedding]
