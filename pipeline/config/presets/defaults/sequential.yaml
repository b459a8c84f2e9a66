# How every model of the task `sequential` trains on any data, then where one differs.
train: # a row is one item to predict
  epochs: 40
  unvalidated_epochs: 12
  sparse_dropout: 0.5
  batch_size: 2048
  negatives: 128
  patience: 3
  plateau_decay: 0.5
  optimizer: {name: adam, lr: 0.002}
  compile: false
  tables:
    embedding: {lr: 0.05}
evaluation:
  candidates: all
