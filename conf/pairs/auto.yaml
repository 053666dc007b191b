# `all` up to 5,000 images, else `sampled`; `official` where there are no identities or there is a gallery.
name: auto
max_per_identity: 25  # images of a person that are paired, drawn by the seed
mated: 100000
non_mated: 300000
