# How each model trains on any data. Every config starts from these.
models:
  # Click models.
  lr:
    train: &shallow
      epochs: 20
      batch_size: 1024
      patience: 3
      plateau_decay: 0.3
      tables:
        embedding: {lr: 0.05, l2_sum: 10}
  fm: {train: *shallow}
  ffm: {train: *shallow}
  nfm: {train: *shallow}
  afm: {train: *shallow}
  afm_dnn: {train: *shallow}
  deepfm:
    train: &deep
      <<: *shallow
      tables:
        embedding: {lr: 0.02, l2_sum: 30}
  deep_crossing: {train: *deep}
  ipnn: {train: *deep}
  opnn: {train: *deep}
  pnn_star: {train: *deep}
  dcn: {train: *deep}
  dcn_v2: {train: *deep}
  dlrm: {train: *deep}
  xdeepfm: {train: *deep}
  autoint: {train: *deep}
  final_mlp: {train: *deep}
  fcn: {train: *deep}
  wide_deep:
    train:
      <<: *deep
      optimizer: {name: adagrad, lr: 0.01}
      tables:
        embedding: {lr: 0.02, l2_sum: 30}
        wide: {name: ftrl, lr: 0.05, l1: 1.0}
  fnn:
    train:
      <<: *deep
      stages:
        fm:
          tables:
            embedding: {lr: 0.05, l2_sum: 10}
  snn:
    train:
      <<: *shallow
      stages:
        sampled: {epochs: 1}

  # User-item models. For AutoRec a row is all of one item's, or one user's, ratings.
  i_autorec:
    train: &autorec
      epochs: 100
      batch_size: 128
      patience: 6
      plateau_decay: 0.7
      compile: false
      tables:
        encoder: {lr: 0.005, l2_sum: 75}
        decoder: {lr: 0.005, l2_sum: 75}
        bias: {lr: 0.05}
  u_autorec:
    train:
      <<: *autorec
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
        embedding: {lr: 0.05, l2_sum: 28}
        bias: {lr: 0.05, l2_sum: 5}
  gmf:
    train: &gmf
      epochs: 20
      batch_size: 8192
      patience: 3
      plateau_decay: 0.5
      optimizer: {name: adam, lr: 0.001}
      tables:
        embedding: {lr: 0.1, l2_sum: 5}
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
      optimizer: {name: adam, lr: 0.0005}
      tables:
        embedding: {lr: 0.02, l2_sum: 3}
        mlp: {lr: 0.01, l2_sum: 2}
      stages:
        gmf: {epochs: 12}
        mlp: {epochs: 3}
