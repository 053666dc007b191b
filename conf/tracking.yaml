# These settings say where runs are logged, and what a shared MLflow server may be sent.
mlflow:
  uri: null  # The default is MLFLOW_TRACKING_URI, or else mlflow.db in the current folder.
  experiment: fiqa_lab
  upload_rows: false  # With true, a server also gets the tables that name images and people.
  upload_faces: false  # With true, a server gets the full report, with faces and their file names.
