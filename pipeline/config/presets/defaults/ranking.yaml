# How every model of the task `ranking` trains on any data, then where one differs.
train: &task
  epochs: 24
  batch_size: 8192
  patience: 3
  plateau_decay: 0.5
  optimizer: {name: adam, lr: 0.003}
  tables:
    embedding: {lr: 0.15, l2_sum: 5}

models:
  gmf:
    train:
      optimizer: &slow {name: adam, lr: 0.00005} # a faster h would grow, and undo the tables' L2
  ncf_mlp:
    train:
      epochs: 10
      patience: 2
      tables: &tower
        mlp: {lr: 0.05, l2_sum: 2}
  neumf:
    train:
      epochs: 3
      patience: 2
      optimizer: {lr: 0.0002}
      tables:
        embedding: {lr: 0.02}
        mlp: {lr: 0.005, l2_sum: 5}
      stages:
        gmf: {<<: *task, optimizer: *slow}
        mlp: {<<: *task, epochs: 4, patience: 2, tables: *tower}
