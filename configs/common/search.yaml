# @package _global_
# Keys of the commands that search.
base: null # an architecture to keep and add to: a JSON file, deepfm, dlrm, autoint or deepfm_small
budget:
  trials: 1500 # architectures
  minutes: 60 # null for no time limit
  initial: 100 # random architectures before the searcher proposes; fewer in a small budget
  tune: 0.3 # share of the time for recipes, before the architectures
  refine: 0.2 # share for recipes on the best architecture
  reseed: 0.12 # share for repeating the leaders on fresh seeds
