# autoctr preprocess dataset=criteo dataset.path=train.txt
defaults:
  - common/run
  - dataset: demo
  - _self_
