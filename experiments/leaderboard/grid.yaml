out: runs/leaderboard
steps:
  models: &training
    command: train
    dataset: [lfw, cfp]
    dataset.lfw.root: ${oc.env:FIQA_LAB_TEST_DATA}/data/lfw
    dataset.cfp.root: ${oc.env:FIQA_LAB_TEST_DATA}/data/cfp
    dataset.cfp.attributes: ${oc.env:FIQA_LAB_TEST_DATA}/data/cfp/images.csv
    dataset.split: train
    recognizer: edgeface
    aligner: retinaface
    cases:
      repeated: {model: [sdd, crfiqa], seed: [0, 1, 2]}
      once: {model: [magface, pcnet, pfe, rankiqa, ddpm]}
      carpm: {model: crfiqa, model.running_label: true}
      # These go by norms, and EdgeFace's says nothing of quality.
      froq: {model: froq, recognizer: mobilefacenet}
      taught: {model: [faceqnet, lightqnet], scorer.norm.recognizer: mobilefacenet}

  distilled:
    <<: *training
    scorer.diffiqa.weights: ${out}/models/once/ddpm/model.ckpt
    cases:
      once: {model: [diffiqa_r, ediffiqa]}

  studies:
    command: eval
    aligner: retinaface
    pairs: all
    dataset.split: test
    groups: [sex]
    erc.limits: [0.2]
    erc.resamples: 2000
    cases:
      cfp: &cfp
        dataset: cfp
        dataset.title: CFP
        dataset.root: ${oc.env:FIQA_LAB_TEST_DATA}/data/cfp
        dataset.attributes: ${oc.env:FIQA_LAB_TEST_DATA}/data/cfp/images.csv
        recognizer: edgeface
