mlflow:
  uri: null  # by default MLFLOW_TRACKING_URI, or else mlflow.db in the current folder
  experiment: fiqa_lab
  upload_rows: false  # whether a server may get the tables that name images and people
  upload_faces: false  # whether it may get the full report, with faces and their file names
