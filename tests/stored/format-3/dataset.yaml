# Edit this file, and use it as: autoctr fit dataset=THIS_FILE
# A column may be both numeric and categorical. One that no list names gets an inferred role.
path: log.csv
label: label
positive: '>=4'
joins:
- path: items.csv
  key:
  - item
  time: null
  side_key: null
- path: prices.csv
  key:
  - item
  time: since
  side_key: null
numeric:
- vector
- price
categorical:
- user
- item
- region
- kind
multi_valued: []
timestamps:
- at
sequences:
  seen: item
crosses:
- - region
  - kind
drop: []
rules: 3
time: at
user: user
item: item
refresh: 60s
keys:
- - user
- - item
- - user
  - kind
weight: null
max_items: 3
