"""The delivered model: an ensemble of members, and how it is chosen, calibrated, stored, run and updated.

`blend` and `stacking` choose the members and their weights, `calibration` corrects the result, and
`assessment` and `importance` measure it. `model.Model` holds it all and is what a model's folder stores.
`predictor` scores tables for Python programs, `scoring` streams files, and `updating` learns from newer rows.
"""
