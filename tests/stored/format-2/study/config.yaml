out: study
cache: cache
seed: 42
workers: 1
threads: 1
device: auto
precision: fp32
executor:
  kind: local
  address: null
  send_data: false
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
  multi_valued: []
  timestamps: []
  drop: []
  infer_roles: true
  rules: 2
  time: at
  weight: weight
  negative_rate: 0.5
  columns: []
  separator: null
  encoding: utf-8
  day_first: null
  list_separator: '|'
  max_items: 32
  transform: quantile
  rare_below: 2
  max_values: 2000000
  split_seed: 0
  groups: null
trainer:
  max_epochs: 4
  epochs: auto
  lr: 0.02
  schedule: auto
  batch_size: 32
  embedding_l2: auto
  weight_decay: auto
  dropout: auto
  batch_norm: auto
  width: 4
  rare_below: auto
  bins: auto
  linear: auto
  base_rate_head: true
  validate_within_epochs: true
experiment: {}
blocks:
  slots: 5
  types:
    mlp:
      units:
      - 128
    fm: {}
    dp: {}
  min_blocks: 5
  name: paper
  feature_groups: false
  drop_features: false
resume: null
study:
  architectures: 5
  repeats: 2
  rows: auto
  strategies:
  - subsample
  - halving
  hash_size: auto
budget:
  minutes: null
