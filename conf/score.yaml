defaults:
  - common
  - _self_
  - recognizer: arcface
  - aligner: native
  - scorer: swift
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

input: null  # an image, a video, a folder, or a text file of paths
out: scores.csv
faces: central  # or `all`: a row for every face
best: false  # keep only the best image of each folder, and the best frames of each track
components: false  # adds the components of ISO/IEC 29794-5, which decide nothing
calibration: null  # a file from `calibrate` or a bundle from `export`, which adds the column `accept`
contact_sheet: null  # an image file of the faces, sorted by score
save_frames: null  # a folder for each track's best frames
video:
  rate: 30  # the most frames a second to assess
  best_frames: 1  # of each track
  gap: 0.5  # the least seconds between those
