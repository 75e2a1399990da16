# autoctr preprocess dataset=criteo dataset.path=train.txt
defaults:
  - common/data
  - dataset: demo
  - _self_
