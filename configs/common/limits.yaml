# @package _global_
# No network above these is trained, and no model above them is delivered.
limits:
  macs: null # multiply-accumulates per example
  params: null # embeddings included
  width: null # values per example in any block's output or hidden layer
