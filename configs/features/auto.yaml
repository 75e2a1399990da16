# autoctr fit dataset=log.yaml features=auto features.history=20
# The keys and their defaults are those of FeatureSettings in autoctr_cli/config/dataset.py.
defaults:
  - /_defaults/features/auto@_here_
  - _self_
