# Criteo's Kaggle log: a label, 13 counts and 26 hashed categories, without a header.
data:
  min_count: 10
  columns:
    label: label
    I1: &count {role: dense, bucket: true, scale: log}
    I2: *count
    I3: *count
    I4: *count
    I5: *count
    I6: *count
    I7: *count
    I8: *count
    I9: *count
    I10: *count
    I11: *count
    I12: *count
    I13: *count
    C1: categorical
    C2: categorical
    C3: categorical
    C4: categorical
    C5: categorical
    C6: categorical
    C7: categorical
    C8: categorical
    C9: categorical
    C10: categorical
    C11: categorical
    C12: categorical
    C13: categorical
    C14: categorical
    C15: categorical
    C16: categorical
    C17: categorical
    C18: categorical
    C19: categorical
    C20: categorical
    C21: categorical
    C22: categorical
    C23: categorical
    C24: categorical
    C25: categorical
    C26: categorical
train:
  epochs: 3
  batch_size: 1024
  patience: 2
  plateau_decay: 0.1
  tables:
    embedding: {lr: 0.01, l2_sum: 100}

# Chosen on the validation rows of a 137,139-row sample. l2_sum weakens as the log grows.
models:
  lr:
    train:
      epochs: 6
      tables:
        embedding: {lr: 0.05, l2_sum: 10}
  fm:
    train: &fm
      epochs: 6
      tables:
        embedding: {lr: 0.01, l2_sum: 30}
  ffm:
    train: {<<: *fm, epochs: 3}
  nfm:
    model: {dim: 16, batch_norm: false}
    train: *fm
  afm:
    model: {dim: 8, attention: 8}
    train: {<<: *fm, epochs: 3}
  afm_dnn:
    model: {dim: 8, attention: 8, batch_norm: false}
    train: {<<: *fm, epochs: 3}
  fnn:
    model: {dropout: 0.2}
    train:
      stages:
        fm: {<<: *fm, epochs: 2}
  snn:
    model: {dim: 32, batch_norm: false}
    train:
      tables:
        embedding: {lr: 0.05, l2_sum: 10}
  deepfm:
    train:
      optimizer: {lr: 0.0003}
      tables:
        embedding: {l2_sum: 200}
  ipnn: &dropout
    model: {dropout: 0.3}
  opnn: *dropout
  pnn_star: *dropout
  deep_crossing: *dropout
  final_mlp: *dropout
  dcn:
    model: {hidden: [256, 256], dropout: 0.3}
    train: {epochs: 6}
  dcn_v2:
    model: {hidden: [256, 256], dropout: 0.3, cross_layers: 2, rank: 64}
  wide_deep:
    model:
      dropout: 0.3
      crosses: [[C2, C17], [C14, C17], [C6, C23], [C17, C23], [I6, I13]]
  dlrm:
    model: {dropout: 0.3, bottom: [64]}
  xdeepfm:
    model: {dropout: 0.3, maps: [32]}
  autoint:
    model: {dropout: 0.3, layers: 1, head_dim: 8}
  fcn:
    model: {dim: 8, dropout: 0.1}
