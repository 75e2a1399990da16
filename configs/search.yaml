# autoctr search dataset=criteo searcher=evo
defaults:
  - common/run
  - common/search
  - common/limits
  - dataset: demo
  - trainer: auto
  - executor: local
  - searcher: evo
  - blocks: paper
  - fidelity: halving
  - experiment: null
  - _self_

resume: null # a search run to continue
