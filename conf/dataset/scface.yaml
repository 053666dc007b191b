name: scface
about: SCFace, surveillance cameras at three distances against mugshots
_target_: fiqa_lab.data.readers.scface.read
root: null
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
