# autoctr fit dataset=demo
defaults:
  - /common/dataset@_here_
  - _self_

name: demo
generate: 60000
label: clicked
numeric: [price, views, quality]
