name: pairs
about: Any images with a list of pairs, such as CALFW or CPLFW
_target_: fiqa_lab.data.readers.pair_list.read
path: null  # the list; by default the one in the root
root: null  # the images' folder; by default the list's
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
