# autoctr search searcher=lanas_plus
# The keys and their defaults are those of TreePlusOptions in autoctr_cli/config/searchers.py.
defaults:
  - /common/lanas_plus@_here_
  - _self_
