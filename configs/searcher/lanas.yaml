# autoctr search searcher=lanas
# The keys and their defaults are those of TreeOptions in autoctr_cli/config/searchers.py.
defaults:
  - /_defaults/searcher/lanas@_here_
  - _self_
