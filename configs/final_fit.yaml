# autoctr final-fit run=runs/search
defaults:
  - common/run
  - common/limits
  - common/delivery
  - dataset: demo
  - trainer: auto
  - executor: local
  - blocks: paper
  - experiment: null
  - _self_

run: null # a search run; its data set, trainer, blocks, limits and seed are the defaults here
architecture: null # in place of run: a JSON file, deepfm, dlrm, autoint or deepfm_small
budget:
  minutes: null # by default half of the search's time, or 10 minutes for an architecture
