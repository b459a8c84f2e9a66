# Frappe (Baltrunas et al., 2015), in the libFM files of the NFM and AFM papers.
data:
  columns:
    label: label
    user: categorical
    item: categorical
    daytime: categorical
    weekday: categorical
    isweekend: categorical
    homework: categorical
    cost: categorical
    weather: categorical
    country: categorical
    city: categorical
train:
  epochs: 20
  batch_size: 4096
  patience: 2
  plateau_decay: 0.1
  tables:
    embedding: {lr: 0.01, l2_sum: 10000} # batch norm undoes the shrinking, so L2 can be strong

# Chosen on the validation file.
models:
  lr:
    train:
      tables:
        embedding: {lr: 0.5, l2_sum: 2}
  fm:
    train: &fm # the warm-up keeps Adagrad's first steps from scattering wide vectors
      epochs: 40
      batch_size: 1024
      warmup_steps: 100
      plateau_decay: 0.3
      tables:
        embedding: {lr: 0.06, l2_sum: 2}
  ffm:
    model: {dim: 8}
    train:
      epochs: 8
      tables:
        embedding: {lr: 0.1, l2_sum: 2}
  afm:
    model: {pair_dropout: 0.2}
    train: {<<: *fm, epochs: 10}
  afm_dnn:
    model: {batch_norm: true}
    train:
      optimizer: {lr: 0.003}
      tables:
        embedding: {lr: 0.05, l2_sum: 200}
  nfm:
    model: {hidden: [256], pair_dropout: 0.3}
    train:
      <<: *fm
      epochs: 16
      optimizer: {lr: 0.002}
      tables:
        embedding: {lr: 0.03, l2_sum: 200}
  fnn:
    model: {dropout: 0.1, batch_norm: true}
    train:
      tables:
        embedding: {l2_sum: 2000}
      stages:
        fm: {<<: *fm, epochs: 5}
  snn:
    model: {batch_norm: true}
    train:
      optimizer: {lr: 0.003}
      plateau_decay: 0.3
      tables:
        embedding: {lr: 0.1, l2_sum: 10}
  deepfm:
    model: &mlp {hidden: [256, 128], dropout: 0.2, batch_norm: true}
  deep_crossing: {model: *mlp}
  ipnn: {model: *mlp}
  opnn: {model: *mlp}
  pnn_star: {model: *mlp}
  dcn: {model: *mlp}
  dcn_v2:
    model: {<<: *mlp, cross_layers: 2}
  xdeepfm:
    model: {<<: *mlp, maps: [64]}
  autoint:
    model: {<<: *mlp, layers: 1}
  wide_deep:
    model:
      <<: *mlp
      crosses: [[user, item], [item, city]]
  dlrm:
    model: {<<: *mlp, dim: 64}
    train: {patience: 3, plateau_decay: 0.3}
  final_mlp:
    model:
      hidden: [400]
      second_hidden: [100]
      heads: 5
      context: [user]
      second_context: [item]
      dropout: 0.4
      batch_norm: true
  fcn:
    model: {dropout: 0.1, batch_norm: true}
    train:
      tables:
        embedding: {l2_sum: 2000}
