# autoctr export model=runs/model output=model.onnx
defaults:
  - common/run
  - _self_

model: null
output: null # by default model.onnx in the run directory; the encoder file goes beside it
