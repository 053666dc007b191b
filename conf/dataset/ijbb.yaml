name: ijbb
about: IJB-B, insightface's release, compared by template
_target_: fiqa_lab.data.readers.ijb.read
root: null
edition: ijbb
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
