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
  groups:
    who:
    - user
trainer:
  max_epochs: 3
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
      layers:
      - 1
      - 2
      - 3
      dropout:
      - recipe
      - 0.0
      - 0.4
      output:
      - dense
      - embedding
    fm: {}
    dp: {}
    cross:
      units:
      - 32
      - 64
      - 128
      - 256
      output:
      - dense
      - embedding
    cat:
      output:
      - dense
      - embedding
    outer:
      units:
      - 4
      - 8
      - 16
    attention:
      heads:
      - 1
      - 2
      layers:
      - 1
      - 2
      units:
      - 8
      - 16
      output:
      - dense
      - embedding
    gate:
      units:
      - 16
      - 32
      - 64
      output:
      - dense
      - embedding
  min_blocks: 5
  name: extended
  feature_groups: true
  drop_features: true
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
