# @package scorer.faceqnet
about: FaceQnet, the predicted similarity to the person's best image
kind: utility
range: about 0 to 1
_target_: fiqa_lab.scorers.learned.Learned
model: faceqnet
native: retinaface
aligner: null
weights: null
source: {train: faceqnet}
