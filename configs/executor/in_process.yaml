# autoctr search executor=in_process
# One trial at a time in the command's own process, as for a debugger. No deadline can stop a trial.
defaults:
  - /_defaults/executor/local@_here_
  - _self_

kind: in_process
