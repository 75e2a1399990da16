# autoctr compare runs=[runs/sweep]
defaults:
  - common/run
  - _self_

runs: [] # searches and models, as folders, globs or the folders of sweeps
