# autoctr baselines dataset=criteo
defaults:
  - common/run
  - dataset: demo
  - trainer: auto
  - executor: local
  - experiment: null
  - _self_

models: [lightgbm, logistic, deepfm, dlrm, autoint] # also deepfm_small; the base rate is always there
budget:
  minutes: 30
