# autoctr fit dataset=file dataset.path=clicks.csv dataset.label=clicked budget.minutes=30
defaults:
  - common/run
  - common/search
  - common/limits
  - common/delivery
  - dataset: demo
  - trainer: auto
  - executor: local
  - searcher: evo
  - blocks: paper
  - fidelity: halving
  - experiment: null
  - _self_
