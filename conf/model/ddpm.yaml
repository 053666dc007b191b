# This trains the diffusion model that restores faces for scorer=diffiqa. It gives no scores itself.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
name: ddpm
about: DifFIQA's diffusion model, for scorer=diffiqa
_target_: fiqa_lab.models.ddpm.Ddpm
presets:
  paper: &paper
    widths: null  # The channels at each level of the UNet. With null, it is the authors' own UNet.
    mirror: true
    optimizer: {name: adam, betas: [0.9, 0.99]}
    lr: 8.0e-5
    clip: null
    batch_size: 16
    accumulate: 4
    epochs: 100
    epoch_size: 64000  # This makes 1,000 steps of the optimiser.
    validation_size: 512
    milestones: []
    gamma: 1
  laptop:
    <<: *paper
    widths: [16, 32]  # This is a small UNet2DModel from the library diffusers.
    relative_loss: true  # Each face's error is divided by its input's, so that all steps count alike.
    lr: 3.0e-3
    clip: 1
    batch_size: 8
    accumulate: 1
    epochs: 3
    epoch_size: 1600
    validation_size: 128
    milestones: null
