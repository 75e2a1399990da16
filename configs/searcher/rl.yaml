# autoctr search searcher=rl
# The keys and their defaults are those of ReinforceOptions in autoctr_cli/config/searchers.py.
defaults:
  - /_defaults/searcher/rl@_here_
  - _self_
