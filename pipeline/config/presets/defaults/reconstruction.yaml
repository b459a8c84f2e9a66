# How every model of the task `reconstruction` trains on any data, then where one differs.
train: # a row is all of one item's, or one user's, ratings
  epochs: 80
  batch_size: 128
  patience: 8
  plateau_decay: 0.85
  optimizer: {name: adam, lr: 0.02}
  compile: false
  tables:
    encoder: {lr: 0.005, l2_sum: 100}
    decoder: {lr: 0.005, l2_sum: 100}
    bias: {lr: 0.05}

models:
  u_autorec:
    train:
      epochs: 50
      tables:
        encoder: {l2_sum: 80}
        decoder: {l2_sum: 90}
