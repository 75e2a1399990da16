# autoctr predict model=runs/model input=new.csv output=scores.csv
model: null
input: null # a file, folder or glob, with or without the label column
output: null # by default probabilities.csv in the run directory
out: null
threads: auto
device: auto
dataset: # by default as in training
  encoding: null
  separator: null
