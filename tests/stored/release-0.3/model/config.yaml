out: model
cache: cache
seed: 42
workers: 1
threads: 1
device: auto
precision: auto
dataset:
  name: file
  path: log.csv
  valid_path: null
  test_path: null
  profile_path: null
  source: null
  generate: null
  label: click
  label_is_count: false
  impressions: null
  positive: null
  label_weights: {}
  follows: {}
  joins: []
  numeric: []
  categorical: []
  multi_valued: []
  timestamps: []
  sequences: {}
  crosses: []
  drop: []
  infer_roles: true
  time: at
  split: time
  user: user
  item: item
  refresh: 5m
  horizon: 1000000
  keys:
  - - user
  - - item
  weight: null
  negative_rate: 1.0
  columns: []
  separator: null
  encoding: utf-8
  day_first: null
  timezone: null
  zone_names: {}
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
  families:
  - all
  history: 3
  max_values: 1000000
  stale_share: 0.25
executor:
  kind: local
  address: null
  send_data: false
trainer:
  max_epochs: 2
  lr: auto
  schedule: auto
  batch_size: auto
  epochs: auto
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
blocks:
  name: paper
  slots: 7
  min_blocks: 1
  feature_groups: false
  drop_features: false
  types:
    mlp:
      units:
      - 32
      - 64
      - 128
      - 256
      - 512
      - 1024
    fm: {}
    dp: {}
limits:
  macs: null
  params: 12000
  width: null
  latency_ms: null
ensemble: 2
calibrate: true
refit: false
tracking: null
baselines: auto
run: search
architecture: null
trial: null
base: null
budget:
  minutes: null
