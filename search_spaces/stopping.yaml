# Only the four keys of the two stop rules, on a classic network with iterative fits.

model.growth: {value: classic}
model.max_neuron_models: {value: 28}
train.max_layer_count: {value: 30}
# Fits are evaluated at every step with a constant learning rate, so only early stopping ends them.
train.optimizer.name: {value: lbfgs}
train.optimizer.optimizer_params.min_lr: {value: 0.1}
train.eval_step_interval: {value: 1}
train.early_stop_patience: {value: 1e-3}

train.stop_train_epsilon_condition: {low: 1e-4, high: 3e-2, log: true}  # margin
train.stop_train_min_delta: {low: 1e-6, high: 1e-2, log: true}  # min_delta
train.early_stop_tolerance_steps:  # tolerance
  {low: 1, high: 10, when: {train.optimizer.name: [newton, lbfgs, adam, sgd]}}
# With a step, trials share their layers or differ in one key, which gives paired comparisons.
train.eval_smoothing_factor:  # smoothing
  {low: 0.1, high: 1.0, step: 0.1, when: {train.optimizer.name: [newton, lbfgs, adam, sgd]}}
