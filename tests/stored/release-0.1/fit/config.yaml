out: fit
cache: cache
seed: 42
workers: 1
threads: 1
device: cpu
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
  lr: auto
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
  slots: 7
  types:
    mlp:
      units:
      - 8
      - 16
    fm: {}
    dp: {}
  min_blocks: 1
  name: paper
  feature_groups: false
  drop_features: false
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
  guider: rank
  objective: null
fidelity:
  rows: auto
  hash_size: null
  warm: false
  rungs:
  - 0.125
  - 0.25
  - 0.5
  keep: 0.5
  stretch: 3.0
budget:
  trials: 4
  minutes: 5.0
  initial: 100
  tune: 0.3
  refine: 0.2
  reseed: 0.12
limits:
  macs: null
  params: null
  width: null
base: null
ensemble: 2
calibrate: true
baselines: auto
