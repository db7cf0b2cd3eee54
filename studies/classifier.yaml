# Binary classification, with trials scored by 1 - AUC.
data:
  path: sklearn:breast_cancer
  target: target
  task: binary
metric: one_minus_auc
timeout: 30
