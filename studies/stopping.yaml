# Search only margin, min_delta, tolerance and smoothing, on a classic GMDH network.
data:
  path: sklearn:friedman1
  target: target
model:
  ref_functions: [{polyquad: {dim: 3}}]
  use_output_projection: true
train:
  neuron_selection_method: omp_mixed
search_space: stopping
folds: 1
n_trials: 100
