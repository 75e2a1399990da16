# autoctr search searcher=grow
# The keys and their defaults are those of GrowOptions in autoctr_cli/config/searchers.py.
defaults:
  - /common/grow@_here_
  - _self_
