# autoctr search dataset=criteo dataset.path=train.txt
defaults:
  - /common/dataset@_here_
  - _self_

name: criteo
path: data/criteo/train.txt
source: train.txt of the Criteo Display Advertising Challenge, https://www.kaggle.com/c/criteo-display-ad-challenge
label: label
numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
categorical: [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
  C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
columns: [label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
  C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
  C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
infer_roles: false
split: random # as in the paper
transform: log_square
rare_below: 11
