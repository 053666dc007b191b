name: folder
about: One folder per person
_target_: fiqa_lab.data.readers.folder.read
root: null
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
