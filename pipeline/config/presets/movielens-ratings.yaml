# Predicting ratings. Reads MovieLens's u.data, ratings.dat, ratings.csv and ratings.tsv, and takes
# titles from the film file beside them. Each model's recipe is in defaults/.
data:
  split: random
  test_fraction: 0.1
  valid_fraction: 0.02
  columns:
    user: {role: user, aliases: [userId]}
    item: {role: item, aliases: [itemId, movieId, movie]}
    rating: {role: label, rating: true}
    timestamp: {role: time, optional: true}
    title: {role: title, optional: true}
  side_files:
    films_100k:
      path: u.item
      key: item
      optional: true
      encoding: latin-1
      columns: [item, title, released, video_released, url]
      flags:
        genres: [unknown, Action, Adventure, Animation, "Children's", Comedy, Crime, Documentary,
                 Drama, Fantasy, Film-Noir, Horror, Musical, Mystery, Romance, Sci-Fi, Thriller,
                 War, Western]
    films_1m:
      {path: movies.dat, key: item, optional: true, encoding: latin-1, columns: [item, title, genres]}
    films:
      {path: movies.csv, key: item, optional: true, columns: [item, title, genres]}
model:
  name: i_autorec
