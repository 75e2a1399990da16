# @package _global_
# Keys of the commands that score rows with a model.
model: null
input: null # a file, folder or glob
dataset: # by default as in training
  encoding: null
  separator: null
  day_first: null # as in training, unless a date in the input shows otherwise
