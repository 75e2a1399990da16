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
multi_valued: [] # cells such as a|b|c, whose items' embeddings are averaged
timestamps: [] # each gives its hour and weekday
drop: []
time: null # a column of times or numbers; the latest rows are held out, in place of random ones
weight: null # a column that weighs each row in training and in every score
negative_rate: 1.0 # the share of non-clicks that the log kept; predictions are corrected for it
groups: null # labels for feature-aware search, as in {user:[id,age],ad:[campaign]}; null clusters the columns
infer_roles: true # whether columns in none of the lists are used
rules: 1 # 2 also finds timestamps, lists, row ids and constants, and takes the category NA as missing
columns: [] # the column order of files without a header
separator: null # found from the file
encoding: utf-8
day_first: null # in dates such as 01/02/2024; found from the file where a date shows it
list_separator: "|"
max_items: 32 # of a list; later ones are left out
transform: quantile # of numeric columns: quantile, or the paper's log_square
rare_below: 2 # the rarity threshold of trainer=paper
max_values: 2000000 # per categorical column; rarer values count as unknown
split_seed: 0
