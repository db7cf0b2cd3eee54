# Train on 1/9 of the rows, then on 1/3, then on all. Cross-validate the trials that are not pruned.
data:
  path: sklearn:friedman1
  target: target
pruner: {name: successive_halving, resource: rows, reduction_factor: 3, n_rungs: 3}
folds: 1
confirm_folds: 3
timeout: 30
