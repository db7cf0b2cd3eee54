# Written by sonn-tune: the study as it was last run. Run this file to continue it.
name: multiclass
data: {path: ../table.csv, target: y}
output: .
workers: 1
report: false
n_trials: 2
folds: 2
train: {max_layer_count: 1}
search_space:
  train.stop_train_epsilon_condition: {low: 0.0001, high: 0.03, log: true}
  train.stop_train_min_delta: {low: 1e-06, high: 0.001, log: true}
  train.early_stop_tolerance_steps:
  - low: 2
    high: 8
    when:
      model.growth: [residual]
  - low: 1
    high: 10
    when:
      train.optimizer.name: [newton, lbfgs, adam, sgd]
  train.eval_smoothing_factor:
  - low: 0.3
    high: 1.0
    when:
      model.growth: [residual]
  - low: 0.1
    high: 1.0
    when:
      train.optimizer.name: [newton, lbfgs, adam, sgd]
  model.ref_functions:
  - choices: [bump+linear, bump, bump+linear+chebyshev]
    when:
      model.growth: [residual]
  - choices: [linear_cov, quadratic, cubic, legendre]
  model.ref_functions.bump.pairs:
    choices: [true, false]
  model.ref_functions.chebyshev.cross: {low: 2, high: 4}
  model.ref_functions.legendre.degree: {low: 2, high: 5}
  model.nbest_neurons:
  - low: 6
    high: 48
    log: true
    when:
      model.growth: [residual]
  - {low: 4, high: 24, log: true}
  model.max_neuron_models:
    low: 100
    high: 500
    log: true
    when:
      model.growth: [residual]
  model.knots:
    low: 3
    high: 25
    log: true
    when:
      model.growth: [residual]
  model.fine_knots:
    choices: [512, 0]
    when:
      model.growth: [residual]
  train.ridge_alpha:
    low: 0.05
    high: 8.0
    log: true
    when:
      model.growth: [residual]
  train.marquardt_limit:
    choices: [800, 0]
    when:
      model.growth: [residual]
  train.input_noise:
    choices: [0, 0.03, 0.08, 0.15]
    when:
      train.marquardt_limit: [0]
