# autoctr report run=runs/model
defaults:
  - common/run
  - _self_

run: null # a search, a model, a comparison or a study
output: null # by default report.html in the new run directory
