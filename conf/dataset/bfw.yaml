name: bfw
about: Balanced Faces in the Wild, with sex and race
_target_: fiqa_lab.data.readers.bfw.read
root: null
path: null  # its table of pairs; by default, found below or above the root
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
