# @package scorer.components
about: The components of ISO/IEC 29794-5 by OFIQ's formulas, each as a scorer of its own
kind: component
range: 0 to 100
licence: MediaPipe's two models are Apache-2.0
_target_: fiqa_lab.scorers.components.Components
native: mtcnn
aligner: null
# Two optional models make more components possible. For each, auto uses it if it is on this machine,
# true downloads it if need be, false does without it, and a path names its file.
mesh: auto  # The Face Mesh finds hundreds of landmarks in place of five.
segmenter: auto  # The segmenter tells the person from the background.
only: null  # Name one component or a list. By default, all that can be computed are given.
sources:
  mesh:
    files: [face_landmark.tflite]
    url: https://storage.googleapis.com/mediapipe-assets/face_landmark.tflite
    sha256: 1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814
  segmenter:
    files: [selfie_segmentation.tflite]
    url: https://storage.googleapis.com/mediapipe-assets/selfie_segmentation.tflite
    sha256: 9ee168ec7c8f2a16c56fe8e1cfbc514974cbbb7e434051b455635f1bd1462f5c
