name: bin
about: An insightface .bin pack, such as CALFW, CPLFW, CFP-FP or AgeDB-30
_target_: fiqa_lab.data.readers.bin_pack.read
path: null  # The .bin file.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the images with this value in the split column, such as test.
max_images: null  # Keeps at most this many images, chosen at random by the seed.
