name: bfw
about: Balanced Faces in the Wild, with sex and race
_target_: fiqa_lab.data.bfw.read
root: null
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
