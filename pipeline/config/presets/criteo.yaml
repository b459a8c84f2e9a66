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
