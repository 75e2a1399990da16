# autoctr search blocks=extended
name: extended
slots: 7 # the most blocks in an architecture, beside those of a base
min_blocks: 1 # the fewest
feature_groups: true # blocks choose among dataset.groups, or else among clusters of columns
drop_features: true # an architecture may leave out columns and groups
types: # each option's values to search; `output` is the type that a block hands on
  mlp:
    units: [32, 64, 128, 256, 512, 1024]
    layers: [1, 2, 3]
    dropout: [recipe, 0.0, 0.4] # `recipe` is trainer.dropout
    output: [dense, embedding]
  fm: {}
  dp: {}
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
