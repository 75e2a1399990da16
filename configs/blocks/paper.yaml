# autoctr search blocks=paper
name: paper
slots: 7 # the most blocks in an architecture, beside those of a base
min_blocks: 1 # the fewest
feature_groups: false # as in blocks=extended
drop_features: false
types:
  mlp:
    units: [32, 64, 128, 256, 512, 1024]
  fm: {}
  dp: {}
