# @package _global_
# Keys of the commands that write a model.
ensemble: 8 # the most networks that the model may hold
calibrate: true
baselines: auto # auto, none, or the folder of an earlier `baselines`, `final-fit` or `fit` run
