# What reports know about the scorers that come with fiqa_lab, by name.
# A report is made from a study's stored tables, which hold a scorer's name but not its class, so
# these facts cannot be attributes of the classes. A scorer that is not named here still works.

# The scorer that stands for chance. It is drawn as a grey dotted line.
baseline: random

# A scorer's position in this list decides its colour, dash and marker in every figure.
# Add new scorers at the end, so that the others keep their look.
style_order:
  - swift
  - norm
  - serfiq
  - crfiqa
  - sdd
  - magface
  - faceqan
  - diffiqa_r
  - brisque
  - grafiqs
  - ediffiqa
  - faceqan_quick
  - niqe
  - pfe
  - faceqnet
  - rankiqa
  - pcnet
  - lightqnet
  - diffiqa
  - swift_v1
  - prefiqs
  - froq
  - carpm
  - components
  - mirror
  - swift_v2
  - swift_open

# The rest decides which training a report proposes when a scorer rejects groups unequally.

# As a rule, the scorer becomes the teacher of this model, which learns to copy it.
student_model: diffiqa_r
# That model fine-tunes the recogniser. For an ONNX file, or a plug-in that gives only embeddings,
# it fine-tunes this network instead.
student_backbone: resnet18.a1_in1k
# These scorers are trained again, each by the model beside it, as a copy would give no reasons.
retrainable: {swift: swift, swift_open: swift, swift_v2: swift}
# These scorers cannot rate the training images, so this model takes their place.
never_teachers: [file]
replacement_model: swift
