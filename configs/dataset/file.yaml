# autoctr fit dataset=file dataset.path=clicks.csv dataset.label=clicked
# The keys and their defaults are those of DatasetSpec in autoctr_cli/config/dataset.py.
defaults:
  - /_defaults/dataset/file@_here_
  - _self_
