out: search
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
  label: label
  label_is_count: false
  positive: '>=4'
  label_weights: {}
  follows: {}
  joins:
  - path: items.csv
    key:
    - item
    time: null
    side_key: null
  - path: prices.csv
    key:
    - item
    time: since
    side_key: null
  numeric: []
  categorical: []
  multi_valued: []
  timestamps: []
  sequences:
    seen: item
  crosses:
  - - region
    - kind
  drop: []
  infer_roles: true
  rules: 3
  time: at
  user: user
  item: item
  refresh: 60s
  keys:
  - - user
  - - item
  - - user
    - kind
  weight: null
  negative_rate: 1.0
  columns: []
  separator: null
  encoding: utf-8
  day_first: null
  list_separator: '|'
  list_separators: {}
  multiline: false
  max_items: 3
  transform: quantile
  rare_below: 2
  max_values: 2000000
  split_seed: 0
  groups: null
features:
  derive: true
  memory: true
  history: 2
  max_values: 1000000
executor:
  kind: in_process
  address: null
  send_data: false
trainer:
  max_epochs: 4
  lr: 0.02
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
  slots: 7
  min_blocks: 1
  feature_groups: false
  drop_features: false
  types:
    mlp:
      units:
      - 4
      - 8
    fm: {}
    dp: {}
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
  trials: 5
  minutes: 60.0
  initial: 100
  tune: 0.3
  refine: 0.2
  reseed: 0.12
limits:
  macs: null
  params: null
  width: null
  latency_ms: null
base: null
tracking: null
