out: model
cache: cache
seed: 42
workers: 1
threads: 1
device: auto
precision: fp32
dataset:
  name: kdd
  path: log.csv
  valid_path: null
  test_path: null
  profile_path: profiles.txt
  source: training.txt of KDD Cup 2012 track 2, https://www.kaggle.com/c/kddcup2012-track2/data
  generate: null
  label: Click
  label_is_count: true
  positive: null
  label_weights: {}
  follows: {}
  joins: []
  numeric:
  - Impression
  - Depth
  - Position
  categorical:
  - DisplayURL
  - AdID
  - AdvertiserID
  - QueryID
  - KeywordID
  - TitleID
  - DescriptionID
  - UserID
  multi_valued: []
  timestamps: []
  sequences: {}
  crosses: []
  drop: []
  infer_roles: false
  rules: 1
  time: null
  user: null
  item: null
  refresh: never
  keys: []
  weight: null
  negative_rate: 1.0
  columns:
  - Click
  - Impression
  - DisplayURL
  - AdID
  - AdvertiserID
  - Depth
  - Position
  - QueryID
  - KeywordID
  - TitleID
  - DescriptionID
  - UserID
  separator: null
  encoding: utf-8
  day_first: null
  list_separator: '|'
  list_separators: {}
  multiline: false
  max_items: 32
  transform: log_square
  rare_below: 10
  max_values: 2000000
  split_seed: 0
  groups:
    user:
    - UserID
    - Gender
    - Age
    query:
    - QueryID
    ad:
    - DisplayURL
    - AdID
    - AdvertiserID
    - KeywordID
    - TitleID
    - DescriptionID
    context:
    - Depth
    - Position
    counts:
    - Impression
features:
  derive: true
  memory: auto
  history: 10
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
limits:
  macs: null
  params: null
  width: null
  latency_ms: null
ensemble: 1
calibrate: true
refit: false
tracking: null
baselines: auto
run: search
architecture: null
trial: null
base: null
budget:
  minutes: 1.0
