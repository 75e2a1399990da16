# autoctr search blocks=paper
# The keys and their defaults are those of BlocksSettings in autoctr_cli/config/search.py.
defaults:
  - /common/blocks@_here_
  - _self_
