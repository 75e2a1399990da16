# autoctr inspect dataset=file dataset.path=clicks.csv dataset.label=clicked
defaults:
  - common/run
  - dataset: demo
  - _self_
