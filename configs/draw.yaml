# autoctr draw run=runs/search
defaults:
  - common/run
  - _self_

run: null # a search, for its best architecture, or a model, for each of its networks
architecture: null # in place of run: a JSON file, deepfm, dlrm, autoint or deepfm_small
