# autoctr search searcher=rl
kind: rl
size: 10 # of the input encoding and of the LSTM's state
lr: 0.01
entropy_weight: 0.1
