# autoctr search searcher=evo
# The keys and their defaults are those of EvolutionOptions in autoctr_cli/config/searchers.py.
defaults:
  - /_defaults/searcher/evo@_here_
  - _self_
