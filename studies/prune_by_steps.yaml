# Train shallow networks for many end-to-end steps, and prune by those steps as by epochs.
data:
  path: sklearn:friedman3
  target: target
train:
  max_layer_count: 3
  end_to_end_steps: 64
pruner: {name: successive_halving, resource: steps}
timeout: 30
