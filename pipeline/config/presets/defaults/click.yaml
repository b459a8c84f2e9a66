# How every model of the task `click` trains on any data, then where one differs.
train: # with a stronger L2 or less patience, some models stop before they find any pair
  epochs: 20
  batch_size: 512
  patience: 4
  plateau_decay: 0.5
  optimizer: {name: adam, lr: 0.001}
  tables:
    embedding: {lr: 0.05, l2_sum: 10}

models:
  afm_dnn:
    model: {batch_norm: true}
  wide_deep:
    train:
      optimizer: {name: adagrad, lr: 0.01}
      tables:
        wide: {name: ftrl, lr: 0.05, l1: 1.0}
  fnn:
    train:
      tables:
        embedding: {l2_sum: 3}
  snn:
    model: {batch_norm: true}
    train:
      tables:
        embedding: {lr: 0.1}
      stages:
        sampled: {epochs: 1}
