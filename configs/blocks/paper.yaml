# autoctr search blocks=paper
# The keys and their defaults are those of BlocksSettings in autoctr_cli/config/search.py.
defaults:
  - /_defaults/blocks/paper@_here_
  - _self_
