# There are no images to score, so the scorer is the one that gives the log's own scores.
defaults:
  - override /scorer@_global_.scorer: [logged]

name: scores
about: A gate's log of scores, with labels; needs no images and no pairs
_target_: fiqa_lab.data.readers.scores.read
path: null  # A table with one row for each photograph that the gate saw.
score: null  # The column of scores, or a list of them. By default, it is found by its name.
lower_is_better: false  # Give true, or a list of the score columns in which lower is better.
identity: null  # The column that names each row's person, or none. By default, it is found by its name.
decision: null  # The column that says what the gate decided, or none. By default, it is found by its name.
minus_one_is_failure: null  # Whether a score of -1 marks a failure. By default, it does if no other score is negative.
attributes: null  # A CSV file of further labels, such as sex, with an identity or an image column.
split: null  # Keeps only the rows with this value in the split column, such as test.
max_images: null  # Keeps at most this many rows, chosen at random by the seed.
