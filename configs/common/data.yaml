# @package _global_
# Keys of every command that reads a data set.
out: null # the run directory; by default a new one under runs/
cache: .cache/autoctr
