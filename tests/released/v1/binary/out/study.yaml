# Written by sonn-tune: the study as it was last run. Run this file to continue it.
name: binary
data: {path: ../table.csv, target: y}
output: .
workers: 1
report: false
n_trials: 2
folds: 2
train: {max_layer_count: 3}
search_space:
  model.growth: {value: classic}
  model.max_neuron_models: {value: 28}
  train.max_layer_count: {value: 30}
  train.optimizer.name: {value: lbfgs}
  train.optimizer.optimizer_params.min_lr: {value: 0.1}
  train.eval_step_interval: {value: 1}
  train.early_stop_patience: {value: 0.001}
  train.stop_train_epsilon_condition: {low: 0.0001, high: 0.03, log: true}
  train.stop_train_min_delta: {low: 1e-06, high: 0.003, log: true}
  train.early_stop_tolerance_steps:
    low: 1
    high: 10
    when:
      train.optimizer.name: [newton, lbfgs, adam, sgd]
  train.eval_smoothing_factor:
    low: 0.1
    high: 1.0
    when:
      train.optimizer.name: [newton, lbfgs, adam, sgd]
