# autoctr search blocks=paper
slots: 7 # the most blocks in an architecture
min_blocks: 1 # the fewest
types:
  mlp:
    units: [32, 64, 128, 256, 512, 1024]
  fm: {}
  dp: {}
