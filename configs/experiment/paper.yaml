# autoctr search experiment=paper dataset=criteo
# The paper's Appendix C. A command takes those keys that it has; the command line overrides them.
trainer: paper
searcher: evo
blocks: paper
fidelity: hash # without a time limit, on 1,600,000 training rows
precision: fp32
budget:
  trials: 1500
  minutes: null
  initial: 100
  reseed: 0
ensemble: 1
calibrate: false
baselines: none
study:
  architectures: 100
  hash_size: 10000
