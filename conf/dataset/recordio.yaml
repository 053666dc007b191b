name: recordio
about: An MXNet RecordIO training set, such as MS1MV3
_target_: fiqa_lab.data.readers.recordio.read
root: null
attributes: null  # a CSV file keyed by identity or image
split: null
max_images: null  # a seeded subset
