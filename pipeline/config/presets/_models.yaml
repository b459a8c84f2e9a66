# How each paper trains its model. Every config starts from these.
models:
  wide_deep:
    train:
      optimizer: {name: adagrad, lr: 0.01}
      tables:
        wide: {name: ftrl, lr: 0.05, l1: 1.0}
