# autoctr evaluate model=runs/model input=last-week.csv
defaults:
  - common/run
  - common/new_rows
  - _self_

dataset:
  label: null
  weight: null
  negative_rate: null # the share of non-clicks that the input kept; by default all
