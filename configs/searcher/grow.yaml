# autoctr search searcher=grow
# The keys and their defaults are those of GrowOptions in autoctr_cli/config/searchers.py.
defaults:
  - /_defaults/searcher/grow@_here_
  - _self_
