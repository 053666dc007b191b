defaults:
  - override /scorer@_global_.scorer: [file]

name: comparisons
about: Another matcher's a, b, mated and similarity; needs no images
_target_: fiqa_lab.data.readers.comparisons.read
path: null
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
