# autoctr rank-consistency dataset=criteo experiment=paper
defaults:
  - common/run
  - dataset: demo
  - trainer: auto
  - executor: local
  - blocks: paper
  - experiment: null
  - _self_

resume: null # a study to continue
blocks:
  slots: 5
  min_blocks: ${.slots}
  types:
    mlp:
      units: [128]
study:
  architectures: 30
  repeats: 3 # runs on all the rows, whose mean is the ground truth
  rows: auto # a list of subsample sizes, in training rows
  strategies: [subsample, hash, warm] # also halving
  hash_size: auto # 10,000, or a quarter of the largest column if none is larger
budget:
  minutes: null
