# @package _global_
# Keys that every command accepts, so that one set of overrides serves a whole script.
out: null # the run directory; by default a new one under runs/
cache: .cache/autoctr
seed: 42
workers: auto # one per `threads` cores; three per GPU
threads: 1 # per worker
device: auto # auto, cpu or cuda
precision: auto # auto, fp32 or bf16
