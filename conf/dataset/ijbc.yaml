name: ijbc
about: IJB-C, insightface's release, compared by template
_target_: fiqa_lab.data.readers.ijb.read
root: null
edition: ijbc
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
