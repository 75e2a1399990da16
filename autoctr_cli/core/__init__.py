"""The small tools that every other package builds on: errors, checked dataclasses, atomic files and the like.

Nothing here imports another package of autoctr, or torch or LightGBM.
"""
