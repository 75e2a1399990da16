# autoctr search executor=local workers=4
# The keys and their defaults are those of ExecutorSettings in autoctr_cli/config/run.py.
defaults:
  - /_defaults/executor/local@_here_
  - _self_
