# Drawn without repeats, overall and within each group.
name: sampled
max_per_identity: 25  # the first by file name
mated: 100000
non_mated: 300000
