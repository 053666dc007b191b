# The data set's own list.
name: official
max_per_identity: 25  # the first by file name
