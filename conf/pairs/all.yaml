# Every pair.
name: all
max_per_identity: 25  # the first by file name
