# Written by sonn-tune: the study as it was last run. Run this file to continue it.
name: formula
data: {path: ../table.csv, target: y}
output: .
workers: 1
report: false
n_trials: 2
folds: 2
model: {max_parameters: 20}
train: {max_layer_count: 6}
search_space:
  model.max_parameters: {value: 100}
  model.growth: {value: sparse}
  train.seed:
    low: 0
    high: 1000000
    when:
      model.growth: [sparse]
  train.complexity_penalty:
    low: 0.8
    high: 1.25
    log: true
    when:
      model.growth: [sparse]
  train.stop_train_epsilon_condition:
    low: 0.001
    high: 0.03
    log: true
    when:
      model.growth: [residual, classic]
  model.ref_functions:
  - choices: [quadratic+bump+linear, quadratic+linear_cov, bump+linear]
    when:
      model.growth: [residual]
  - choices: [quadratic, linear_cov, cubic]
    when:
      model.growth: [classic]
  model.ref_functions.bump.dim: {low: 2, high: 6}
  model.ref_functions.linear.dim: {low: 1, high: 8}
  model.nbest_neurons:
    low: 1
    high: 3
    when:
      model.growth: [residual, classic]
  model.knots:
    low: 2
    high: 5
    when:
      model.growth: [residual]
  train.ridge_alpha:
    low: 0.01
    high: 3.0
    log: true
    when:
      model.growth: [residual]
  train.refine_steps:
    low: 2
    high: 8
    when:
      model.growth: [residual]
