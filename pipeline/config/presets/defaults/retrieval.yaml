# How every model of the task `retrieval` trains on any data, then where one differs.
train:
  epochs: 20
  unvalidated_epochs: 3
  batch_size: 2048
  patience: 2
  plateau_decay: 0.5
  optimizer: {name: adam, lr: 0.001}
  tables:
    embedding: {lr: 0.05}
evaluation:
  candidates: all
