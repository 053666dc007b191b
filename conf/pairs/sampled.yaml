# Drawn without repeats, overall and within each group.
name: sampled
max_per_identity: 25  # images of a person that are paired, drawn by the seed
mated: 100000
non_mated: 300000
