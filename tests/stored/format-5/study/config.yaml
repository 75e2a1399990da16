out: study
cache: cache
seed: 42
workers: 1
threads: 1
device: auto
precision: fp32
dataset:
  name: file
  path: log.csv
  valid_path: null
  test_path: null
  profile_path: null
  source: null
  generate: null
  label:
  - click
  - buy
  - stars
  label_is_count: false
  positive:
    stars: '>=4'
  label_weights:
    buy: 2.0
  follows:
    buy: click
  joins: []
  numeric: []
  categorical: []
  multi_valued: []
  timestamps: []
  sequences: {}
  crosses: []
  drop: []
  infer_roles: true
  rules: 3
  time: at
  user: user
  item: null
  refresh: 60s
  keys:
  - - user
  weight: null
  negative_rate: 1.0
  columns: []
  separator: null
  encoding: utf-8
  day_first: null
  list_separator: '|'
  list_separators: {}
  multiline: false
  max_items: 32
  transform: quantile
  rare_below: 2
  max_values: 2000000
  split_seed: 0
  groups: null
features:
  derive: true
  memory: true
  history: 0
  max_values: 1000000
executor:
  kind: local
  address: null
  send_data: false
trainer:
  max_epochs: 1
  lr: auto
  schedule: auto
  batch_size: 32
  epochs: auto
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
  name: paper
  slots: 5
  min_blocks: 5
  feature_groups: false
  drop_features: false
  types:
    mlp:
      units:
      - 4
    fm: {}
    dp: {}
resume: null
study:
  architectures: 5
  repeats: 2
  rows: auto
  strategies:
  - subsample
  hash_size: auto
budget:
  minutes: null
