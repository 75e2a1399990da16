# autoctr search blocks=paper
slots: 7 # the most blocks in an architecture
types:
  mlp:
    units: [32, 64, 128, 256, 512, 1024]
  fm: {}
  dp: {}
