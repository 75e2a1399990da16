# autoctr predict model=runs/model input=new.csv output=scores.csv keep=[request_id]
defaults:
  - common/run
  - common/new_rows
  - _self_

output: null # by default probabilities.csv in the run directory
keep: [] # columns of the input to copy into the output
escape: true # whether a copied cell that a spreadsheet would run as a formula gets a leading '
