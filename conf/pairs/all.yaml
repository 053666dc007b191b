# Every pair.
name: all
max_per_identity: 25  # images of a person that are paired, drawn by the seed
