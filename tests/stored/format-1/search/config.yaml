out: search
cache: cache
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
seed: 42
workers: 1
threads: 1
device: auto
precision: fp32
executor:
  kind: local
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
resume: null
searcher:
  kind: evo
  population: 100
  max_age: 200
  age_weight: 1.0
  loss_weight: 0.1
  cost_weight: 0.1
  intensity: 10
  neighbours: 100
blocks:
  slots: 7
  types:
    mlp:
      units:
      - 4
      - 8
    fm: {}
    dp: {}
fidelity:
  rows: auto
  hash_size: null
budget:
  trials: 4
  minutes: 60.0
  initial: 100
  tune: 0.3
  refine: 0.2
  reseed: 0.12
limits:
  macs: null
  params: null
