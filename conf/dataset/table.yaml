name: table
about: A CSV file with image, identity and any attributes
_target_: fiqa_lab.data.readers.table.read
path: null
root: null  # where its paths start; by default the table's folder
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
