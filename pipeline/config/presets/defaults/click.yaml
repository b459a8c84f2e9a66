# How every model of the task `click` trains on any data, then where one differs.
train: # with a stronger L2 or less patience, some models stop before they find any pair
  epochs: 20
  unvalidated_epochs: 1 # a second pass over sparse ids begins to memorise them
  batch_size: 512
  largest_batch_size: 65536
  negatives: 1
  patience: 4
  plateau_decay: 0.5
  optimizer: {name: adam, lr: 0.001}
  tables:
    embedding: {lr: 0.05, l2_sum: 10}

models:
  lr:
    train: {compile: false} # it has nothing to fuse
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
  din: # wide, slow vectors stay distinct enough for attention to tell items apart
    model: {dim: 32}
    train: {optimizer: {lr: 0.003}, tables: {embedding: {lr: 0.03}}}
  dien:
    train: {compile: false}
  shared_bottom: &several
    model: {dim: 8}
    train: {batch_size: 1024, patience: 2, optimizer: {lr: 0.003}}
  mmoe: *several
  ple: *several
  esmm: *several

# One more layer for a wide table: the last one whose number of features the config reaches.
# Adagrad's first steps move every field's weights by about `lr`, all the same way, so a logit moves
# in proportion to the number of fields, and a sum over pairs to its square. And the more fields
# share a signal, the less of it each can be expected to hold.
from_features:
  20:
    train: {tables: {embedding: {lr: 0.02, l2_sum: 30}}}
  50:
    train: {tables: {embedding: {lr: 0.01, l2_sum: 100}}}
    models: &shallow # their one dense weight is the bias, which slow tables no longer stand in for
      lr: &bias {train: {optimizer: {lr: 0.01}}}
      fm: *bias
      ffm: *bias
  150:
    train:
      optimizer: {lr: 0.0004}
      tables: {embedding: {lr: 0.004, l2_sum: 400}}
    models: &wide
      <<: *shallow
      lr: {train: {optimizer: {lr: 0.01}, tables: {embedding: {lr: 0.01, l2_sum: 700}}}}
      fm: {train: {optimizer: {lr: 0.01}, tables: {embedding: {l2_sum: 1500}}}}
      wide_deep: {train: {optimizer: {lr: 0.002}, tables: {wide: {lr: 0.01, l1: 10}}}}
      # The papers' own low-rank forms, as full matrices grow with the square of the fields.
      ipnn: &factorised {model: {rank: 1}}
      pnn_star: *factorised
      dcn_v2: {model: {rank: 64}}
      fcn: {model: {dim: 4}}
  500:
    train:
      optimizer: {lr: 0.0002}
      tables: {embedding: {lr: 0.0015, l2_sum: 1000}}
    models: *wide
