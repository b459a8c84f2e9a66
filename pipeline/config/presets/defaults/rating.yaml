# How every model of the task `rating` trains on any data, then where one differs.
train:
  epochs: 60
  batch_size: 8192
  patience: 4
  plateau_decay: 0.5
  optimizer: {name: adam, lr: 0.001}
  tables:
    embedding: {lr: 0.025, l2_sum: 28}
    bias: {lr: 0.05, l2_sum: 10}
