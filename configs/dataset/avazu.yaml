# autoctr search dataset=avazu dataset.path=train.gz
defaults:
  - /common/dataset@_here_
  - _self_

name: avazu
path: data/avazu/train.gz
source: train.gz of Avazu's competition, https://www.kaggle.com/c/avazu-ctr-prediction/data
label: click
categorical: [id, hour, C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain,
  app_category, device_id, device_ip, device_model, device_type, device_conn_type,
  C14, C15, C16, C17, C18, C19, C20, C21]
groups:
  user: [device_id, device_ip, device_model, device_type, device_conn_type]
  publisher: [site_id, site_domain, site_category, app_id, app_domain, app_category]
  ad: [C14, C15, C16, C17, C18, C19, C20, C21] # anonymised, so a guess: C15 and C16 hold banner sizes
  context: [id, hour, C1, banner_pos]
infer_roles: false
split: random # as in the paper
rare_below: 5
