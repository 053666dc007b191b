# Every image is compared with every other.
name: all
max_per_identity: 25  # At most this many images of a person are paired, drawn by the seed.
