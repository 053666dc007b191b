# Pairs are drawn at random without repeats, among all images and again within each group.
name: sampled
max_per_identity: 25  # At most this many images of a person are paired, drawn by the seed.
mated: 100000  # When sampling, at most this many pairs of one person are drawn.
non_mated: 300000  # When sampling, at most this many pairs of two people are drawn.
