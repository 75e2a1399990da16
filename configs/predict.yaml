# autoctr predict model=runs/model input=new.csv output=scores.csv
defaults:
  - common/run
  - _self_

model: null
input: null # a file, folder or glob, with or without the label column
output: null # by default probabilities.csv in the run directory
dataset: # by default as in training
  encoding: null
  separator: null
