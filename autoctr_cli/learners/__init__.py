"""Networks, boosted trees and linear models behind one contract.

A *member* is one fitted predictor in a model's ensemble. `base.Member` is the contract, and each kind has a
module here that scores, stores and loads it. The code that trains members is in `fitting`, which scoring
never imports.
"""
