# autoctr fit dataset=file dataset.path=clicks.csv dataset.label=clicked
defaults:
  - /common/dataset@_here_
  - _self_

name: file
rules: 2
