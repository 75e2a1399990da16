# autoctr importance run=runs/search
defaults:
  - common/run
  - _self_

run: null # a search
top: 20 # how many to show and plot
