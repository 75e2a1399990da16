out: study
cache: cache
seed: 42
workers: 1
threads: 1
device: auto
precision: fp32
executor:
  kind: local
dataset:
  name: file
  path: log.csv
  valid_path: null
  test_path: null
  profile_path: null
  source: null
  generate: null
  label: label
  label_is_count: false
  numeric: []
  categorical: []
  drop: []
  infer_roles: true
  columns: []
  separator: null
  encoding: utf-8
  transform: quantile
  rare_below: 2
  max_values: 2000000
  split_seed: 0
trainer:
  max_epochs: 1
  epochs: auto
  lr: auto
  schedule: auto
  batch_size: auto
  embedding_l2: auto
  weight_decay: auto
  dropout: auto
  batch_norm: auto
  width: auto
  rare_below: auto
  bins: auto
  linear: auto
  base_rate_head: true
  validate_within_epochs: true
experiment: {}
resume: null
blocks:
  slots: 5
  types:
    mlp:
      units:
      - 128
    fm: {}
    dp: {}
  min_blocks: 5
study:
  architectures: 5
  repeats: 2
  rows: auto
  strategies:
  - subsample
  hash_size: auto
budget:
  minutes: null
