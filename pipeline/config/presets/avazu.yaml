# Avazu's Kaggle log of mobile ads. `hour` is written YYMMDDHH, and `id` is new on every row.
data:
  min_count: 2
  columns:
    id: ignored
    click: {role: label, aliases: [label]}
    hour: {role: time, time_format: "%y%m%d%H"}
    hour_of_day: {role: categorical, source: hour, part: hour}
    weekday: {role: categorical, source: hour, part: weekday}
    C1: categorical
    banner_pos: categorical
    site_id: categorical
    site_domain: categorical
    site_category: categorical
    app_id: categorical
    app_domain: categorical
    app_category: categorical
    device_id: categorical
    device_ip: categorical
    device_model: categorical
    device_type: categorical
    device_conn_type: categorical
    C14: categorical
    C15: categorical
    C16: categorical
    C17: categorical
    C18: categorical
    C19: categorical
    C20: categorical
    C21: categorical
train:
  epochs: 1
  batch_size: 4096
