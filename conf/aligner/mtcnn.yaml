# @package aligner.mtcnn
about: MTCNN, then five-point alignment
licence: MIT; trained on research-only data
_target_: fiqa_lab.detectors.mtcnn.MTCNN
threshold: 0.9
min_face: 40
max_side: 640
