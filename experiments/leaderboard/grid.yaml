out: runs/leaderboard
steps:
  models:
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
      once: {model: [magface, pcnet, pfe, rankiqa, lightqnet, froq, diffiqa_r, ediffiqa, ddpm]}
      carpm: {model: crfiqa, model.running_label: true}
      # It picks each person's best image by the norm, and EdgeFace's says nothing of quality.
      faceqnet: {model: faceqnet, scorer.norm.recognizer: mobilefacenet}

  seeds:
    <<: &study
      command: eval
      aligner: retinaface
      pairs: all
      dataset.split: test
      groups: []
      erc.limits: [0.2]
      erc.resamples: 1000
      costs: again
    scorer: [sdd, crfiqa]
    scorer.sdd.weights: ${out}/models/repeated/sdd/seed_${train_seed}/model.ckpt
    scorer.crfiqa.weights: ${out}/models/repeated/crfiqa/seed_${train_seed}/model.ckpt
    train_seed: [0, 1, 2]
    cases: &sets
      cfp: &cfp
        dataset: cfp
        dataset.title: CFP
        dataset.root: ${oc.env:FIQA_LAB_TEST_DATA}/data/cfp
        dataset.attributes: ${oc.env:FIQA_LAB_TEST_DATA}/data/cfp/images.csv
        recognizer: edgeface
      lfw: &lfw
        dataset: lfw
        dataset.title: LFW
        dataset.root: ${oc.env:FIQA_LAB_TEST_DATA}/data/lfw
        recognizer: facenet_casia
      mild:
        <<: *lfw
        degradation: mild
        recognizer: edgeface

  probes:
    <<: *study
    scorer: [norm, serfiq, prefiqs, faceqan_quick, grafiqs, mirror, diffiqa, brisque, niqe, random]
    scorer.diffiqa: {weights: "${out}/models/once/ddpm/model.ckpt", repeats: 1, recognizer: mobilefacenet}
    scorer.mirror.recognizer: mobilefacenet
    scorer.norm.recognizer: mobilefacenet
    scorer.serfiq.recognizer: mobilefacenet
    scorer.prefiqs.recognizer: mobilefacenet
    scorer.faceqan_quick.recognizer: mobilefacenet
    scorer.grafiqs.recognizer: mobilefacenet
    cases: *sets

  learned:
    <<: *study
    scorer: [swift_v2, swift_v1, "carpm:crfiqa", magface, pcnet, pfe, rankiqa, faceqnet, lightqnet, "lightqnet_trained:lightqnet", froq, diffiqa_r, ediffiqa]
    scorer.carpm.weights: ${out}/models/carpm/model.ckpt
    scorer.froq.weights: ${out}/models/once/froq/model.ckpt
    scorer.magface.weights: ${out}/models/once/magface/model.ckpt
    scorer.pcnet.weights: ${out}/models/once/pcnet/model.ckpt
    scorer.pfe.weights: ${out}/models/once/pfe/model.ckpt
    scorer.rankiqa.weights: ${out}/models/once/rankiqa/model.ckpt
    scorer.faceqnet.weights: ${out}/models/faceqnet/model.ckpt
    scorer.lightqnet_trained.weights: ${out}/models/once/lightqnet/model.ckpt
    scorer.diffiqa_r.weights: ${out}/models/once/diffiqa_r/model.ckpt
    scorer.ediffiqa.weights: ${out}/models/once/ediffiqa/model.ckpt
    cases: *sets

  released:  # these scores are of the photographs as they are, so not under faults
    <<: *study
    scorer: file
    scorer.file.path: ${oc.env:FIQA_LAB_TEST_DATA}/expected/released_scores/${dataset.name}.csv
    cases: {cfp: *cfp, lfw: *lfw}

  table:
    command: compare
    curves: [released_crfiqa, lightqnet, crfiqa, swift_v2, norm, random]
    names: {edgeface: EdgeFace, facenet_casia: FaceNet, mobilefacenet: MobileFaceNet}
