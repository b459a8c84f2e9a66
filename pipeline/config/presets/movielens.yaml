# MovieLens for the click models: a rating of 4 or more is a click. Joins the user and film files
# that lie beside the ratings.
preset: movielens-ratings
data:
  valid_fraction: 0.1
  columns:
    user: {role: categorical}
    item: {role: categorical}
    rating: {rating: false, threshold: 4}
    title: {role: ignored}
    gender: {role: categorical, optional: true}
    age: {role: categorical, optional: true}
    occupation: {role: categorical, optional: true}
    zip: {role: categorical, optional: true, aliases: [zipCode]}
    genres: {role: multi_hot, optional: true}
  side_files:
    users_100k: {path: u.user, key: user, optional: true, columns: [user, age, gender, occupation, zip]}
    users_1m: {path: users.dat, key: user, optional: true, columns: [user, gender, age, occupation, zip]}
model:
  name: deepfm
train:
  epochs: 20
  batch_size: 2048

# Chosen on the validation rows of MovieLens 100K, and confirmed on those of 1M.
models:
  deepfm:
    model: {dim: 32, hidden: [128, 64], dropout: 0.5}
