# The pairs are those of the list that comes with the data set.
name: official
# This limits a person's images in training and in a subset. It does not shorten the list.
max_per_identity: 25
