# @package _global_
# Keys of every command that trains.
seed: 42
workers: auto # one per `threads` cores; three on a GPU
threads: 1 # per worker
device: auto # auto, cpu or cuda
precision: auto # auto, fp32 or bf16
