# Keys of every data set.
name: file
path: null # a file, folder or glob: text, gzip or Parquet
valid_path: null # without it, a random tenth of `path`
test_path: null # likewise
profile_path: null # KDD's userid_profile.txt
source: null # where to get the file, said when it is missing
generate: null # rows of synthetic data, in place of files
label: label
label_is_count: false
numeric: []
categorical: []
drop: []
groups: null # labels for feature-aware search, as in {user:[id,age],ad:[campaign]}; null clusters the columns
infer_roles: true # whether columns in none of the three lists are used
columns: [] # the column order of files without a header
separator: null # found from the file
encoding: utf-8
transform: quantile # of numeric columns: quantile, or the paper's log_square
rare_below: 2 # the rarity threshold of trainer=paper
max_values: 2000000 # per categorical column; rarer values count as unknown
split_seed: 0
