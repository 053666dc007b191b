seed: 0
overwrite: false  # replace an earlier result in `out`
cache: true
batch_size: 32  # images per step of detection, embedding and scoring
trainer:  # goes to Lightning's Trainer; add other keys with +trainer.KEY=VALUE
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto

hydra:
  output_subdir: null
  run: {dir: .}
  sweep: {dir: "multirun/${now:%Y-%m-%d_%H-%M-%S}"}
  help:
    template: |
      usage: python -m fiqa_lab COMMAND [key=value ...] [--multirun]

      == Choices, as in scorer=norm or 'scorer=[norm,serfiq]' ==
      $APP_CONFIG_GROUPS
      == Settings, as in seed=1 ==
      $CONFIG
