# Ranking from implicit feedback: every row is a positive, whatever its rating. Each user's latest
# item is the test, and the one before it validation.
preset: movielens-ratings
data:
  split: leave_one_out
  columns:
    rating: {optional: true}
model:
  name: neumf
