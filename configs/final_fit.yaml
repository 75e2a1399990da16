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

run: null # a search or a model; its data set, trainer, blocks, limits and seed are the defaults here
architecture: null # in place of run: a JSON file, deepfm, dlrm, autoint or deepfm_small
trial: null # one trial of run, by its id or its name in pareto.csv; then ensemble is 1 unless given
base: null # an architecture to merge the result into, named like `architecture`
budget:
  minutes: null # by default half of the search's time, or 10 minutes for an architecture
