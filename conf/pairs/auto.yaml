# Uses pairs=all for up to 5,000 images, and pairs=sampled for more. A data set without identities,
# or with a gallery of enrolled images, uses its own list of pairs, as with pairs=official.
name: auto
max_per_identity: 25  # At most this many images of a person are paired, drawn by the seed.
mated: 100000  # When sampling, at most this many pairs of one person are drawn.
non_mated: 300000  # When sampling, at most this many pairs of two people are drawn.
