# autoctr fit dataset=demo
# The keys and their defaults are those of DEMO in autoctr_cli/config/dataset.py.
defaults:
  - /_defaults/dataset/demo@_here_
  - _self_
