name: pairs
about: Any images with a list of pairs, such as CALFW or CPLFW
_target_: fiqa_lab.data.readers.pair_list.read
path: null  # The list of pairs. By default, it is the one file in the root with "pair" in its name.
root: null  # The images' folder. By default, it is the list's folder.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
