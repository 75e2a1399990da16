# autoctr search searcher=lanas_plus
# The keys and their defaults are those of TreePlusOptions in autoctr_cli/config/searchers.py.
defaults:
  - /_defaults/searcher/lanas_plus@_here_
  - _self_
