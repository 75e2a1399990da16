# autoctr search executor=dask executor.address=tcp://host:8786
# Without an address, it starts a cluster on this machine's loopback.
defaults:
  - /_defaults/executor/local@_here_
  - _self_

kind: dask
