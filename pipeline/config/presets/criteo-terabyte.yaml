# Criteo's Terabyte log: the Kaggle log's columns, in 24 files from day_0 to day_23.
# Give their folder as data.path. In order, the last 4% of the rows (about the last day) are held
# out, half for validation and half for the test.
preset: criteo
data:
  valid_fraction: 0.02
  test_fraction: 0.02
  max_size: 40000000
train:
  epochs: 1
  batch_size: 65536
