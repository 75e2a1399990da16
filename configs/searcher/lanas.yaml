# autoctr search searcher=lanas
# The keys and their defaults are those of TreeOptions in autoctr_cli/config/searchers.py.
defaults:
  - /common/lanas@_here_
  - _self_
