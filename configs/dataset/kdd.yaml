# autoctr search dataset=kdd dataset.path=training.txt dataset.profile_path=userid_profile.txt
defaults:
  - /common/dataset@_here_
  - _self_

name: kdd
path: data/kdd/training.txt
source: training.txt of KDD Cup 2012 track 2, https://www.kaggle.com/c/kddcup2012-track2/data
label: Click
label_is_count: true
numeric: [Impression, Depth, Position]
categorical: [DisplayURL, AdID, AdvertiserID, QueryID, KeywordID, TitleID, DescriptionID, UserID]
columns: [Click, Impression, DisplayURL, AdID, AdvertiserID, Depth, Position, QueryID, KeywordID,
  TitleID, DescriptionID, UserID]
groups:
  user: [UserID, Gender, Age] # the last two with dataset.profile_path
  query: [QueryID]
  ad: [DisplayURL, AdID, AdvertiserID, KeywordID, TitleID, DescriptionID]
  context: [Depth, Position]
  counts: [Impression]
infer_roles: false
split: random # as in the paper
transform: log_square
rare_below: 10
