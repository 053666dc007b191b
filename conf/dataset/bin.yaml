name: bin
about: An insightface .bin pack, such as CALFW, CPLFW, CFP-FP or AgeDB-30
_target_: fiqa_lab.data.readers.bin_pack.read
path: null
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
