# autoctr transfer runs=[runs/criteo,runs/avazu,runs/kdd]
defaults:
  - common/run
  - executor: local
  - _self_

runs: [] # search runs, as folders or globs
cache: null # by default each run's own
