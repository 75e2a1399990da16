"""The learners, which fit members: one module for each kind. `base` has their contract.

Code that only scores rows never imports this package.
"""
