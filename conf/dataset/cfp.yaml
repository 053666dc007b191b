name: cfp
about: Celebrities in Frontal-Profile, with pose
_target_: fiqa_lab.data.readers.cfp.read
root: null
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
