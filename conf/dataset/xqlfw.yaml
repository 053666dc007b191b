name: xqlfw
about: Cross-Quality LFW
_target_: fiqa_lab.data.lfw.read_xqlfw
root: null
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
