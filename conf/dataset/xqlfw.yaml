name: xqlfw
about: Cross-Quality LFW
_target_: fiqa_lab.data.readers.lfw.read_xqlfw
root: null
path: null  # xqlfw_pairs.txt; by default, found below or above the root
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
