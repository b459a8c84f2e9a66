# How each model trains on any data. Every config starts from these.
models:
  # Click models. With a stronger L2 or less patience, some stop before they find any pair.
  lr:
    train: &click
      epochs: 20
      batch_size: 512
      patience: 4
      plateau_decay: 0.5
      tables:
        embedding: {lr: 0.05, l2_sum: 10}
  fm: {train: *click}
  ffm: {train: *click}
  nfm: {train: *click}
  afm: {train: *click}
  deepfm: {train: *click}
  deep_crossing: {train: *click}
  ipnn: {train: *click}
  opnn: {train: *click}
  pnn_star: {train: *click}
  dcn: {train: *click}
  dcn_v2: {train: *click}
  dlrm: {train: *click}
  xdeepfm: {train: *click}
  autoint: {train: *click}
  final_mlp: {train: *click}
  fcn: {train: *click}
  afm_dnn: {model: {batch_norm: true}, train: *click}
  wide_deep:
    train:
      <<: *click
      optimizer: {name: adagrad, lr: 0.01}
      tables:
        embedding: {lr: 0.05, l2_sum: 10}
        wide: {name: ftrl, lr: 0.05, l1: 1.0}
  fnn:
    train:
      <<: *click
      tables:
        embedding: {lr: 0.05, l2_sum: 3}
  snn:
    model: {batch_norm: true}
    train:
      <<: *click
      tables:
        embedding: {lr: 0.1, l2_sum: 10}
      stages:
        sampled: {epochs: 1}

  # User-item models. For AutoRec a row is all of one item's, or one user's, ratings.
  i_autorec:
    train: &autorec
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
  u_autorec:
    train:
      <<: *autorec
      epochs: 50
      tables:
        encoder: {lr: 0.005, l2_sum: 80}
        decoder: {lr: 0.005, l2_sum: 90}
        bias: {lr: 0.05}
  mf:
    train:
      epochs: 60
      batch_size: 8192
      patience: 4
      plateau_decay: 0.5
      tables:
        embedding: {lr: 0.025, l2_sum: 28}
        bias: {lr: 0.05, l2_sum: 10}
  gmf:
    train: &gmf
      epochs: 24
      batch_size: 8192
      patience: 3
      plateau_decay: 0.5
      optimizer: {name: adam, lr: 0.00005}  # a faster h would grow, and undo the tables' L2
      tables:
        embedding: {lr: 0.15, l2_sum: 5}
  ncf_mlp:
    train: &ncf_mlp
      epochs: 10
      batch_size: 8192
      patience: 2
      plateau_decay: 0.5
      optimizer: {name: adam, lr: 0.003}
      tables:
        mlp: {lr: 0.05, l2_sum: 2}
  neumf:
    train:
      epochs: 3
      batch_size: 8192
      patience: 2
      plateau_decay: 0.5
      optimizer: {name: adam, lr: 0.0002}
      tables:
        embedding: {lr: 0.02, l2_sum: 5}
        mlp: {lr: 0.005, l2_sum: 5}
      stages:
        gmf: *gmf
        mlp: {<<: *ncf_mlp, epochs: 4}
