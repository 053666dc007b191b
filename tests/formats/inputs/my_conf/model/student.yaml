about: A very small network
_target_: sample_plugins.Stoppable
backbone: {_target_: sample_plugins.Body}
labeller: sample_plugins.spread
epochs: 2
batch_size: 8
