# @package aligner.mtcnn
about: MTCNN, then five-point alignment
licence: MIT; its publisher does not say what these weights learnt from. MTCNN's paper used WIDER FACE and CelebA, which are research-only data
_target_: fiqa_lab.detectors.loaders.load_mtcnn
threshold: 0.9  # Detections with a lower confidence are dropped.
poor_light: true  # Shadows are brightened and searched again, to find dark faces.
min_face: 40  # Smaller faces are not sought. It is in the pixels of the copy that is searched.
max_side: 640  # A larger photograph is first searched at this many pixels on its longer side.
quick: true  # The search takes shortcuts. With false, it is slower and gives the landmarks of release 0.3.0.
