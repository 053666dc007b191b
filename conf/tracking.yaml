mlflow:
  uri: null  # by default MLFLOW_TRACKING_URI, or else mlflow.db in the current folder
  experiment: fiqa_lab
  upload_faces: false  # whether pictures of faces may go to a server
