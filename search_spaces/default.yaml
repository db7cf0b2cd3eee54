# The keys with the largest effect on accuracy, under residual or classic growth.

# model.link is searched only if the target allows both links, and model.ends only under data.time.
train.penalty: {choices: [fixed, evidence], when: {model.growth: residual}}
model.link: {choices: [identity, log], when: {model.growth: residual, model.type: regressor}}
model.ends: {choices: [flat, straight], when: {model.growth: residual}}

# Depth
train.stop_train_epsilon_condition: {low: 1e-4, high: 0.1, log: true}  # margin
train.stop_train_min_delta: {low: 1e-7, high: 1e-2, log: true}  # min_delta
train.max_layer_count: {choices: [12, 30], when: {model.growth: residual, train.penalty: fixed}}

# Early stopping. Exact fits under classic growth are not iterative, so they ignore these keys.
train.early_stop_tolerance_steps:  # tolerance
  - {low: 4, high: 20, when: {train.penalty: evidence}}
  - {low: 1, high: 4, when: {model.growth: residual}}
  - {low: 1, high: 10, when: {train.optimizer.name: [newton, lbfgs, adam, sgd]}}
train.eval_smoothing_factor:  # smoothing
  - {low: 0.2, high: 1.0, when: {model.growth: residual}}
  - {low: 0.1, high: 1.0, when: {train.optimizer.name: [newton, lbfgs, adam, sgd]}}

# Neurons
model.ref_functions:
  - {choices: [bump+linear, bump, linear], when: {model.growth: residual}}
  - {choices: [linear_cov, quadratic, cubic, legendre]}
model.ref_functions.bump.dim: {low: 3, high: 16, log: true}
model.ref_functions.bump.pairs: {choices: [true, false]}
model.ref_functions.legendre.degree: {low: 2, high: 5}
model.nbest_neurons:
  - {low: 1, high: 10, log: true, when: {train.penalty: evidence}}
  - {low: 3, high: 48, log: true, when: {model.growth: residual}}
  - {low: 4, high: 24, log: true}

# Inputs. Two knots make each input curve linear, as principal components require.
model.components: {choices: [0, 8, 16], when: {model.growth: residual}}
model.knots:
  - {value: 2, when: {model.components: [8, 16]}}
  - {low: 2, high: 9, log: true, when: {train.penalty: evidence}}
  - {low: 2, high: 25, log: true, when: {model.growth: residual}}
model.fine_knots:
  - {value: 0, when: {model.components: [8, 16]}}
  - {choices: [512, 0], when: {model.growth: residual, train.penalty: fixed}}

# Joint steps
train.ridge_alpha: {low: 0.03, high: 30, log: true, when: {model.growth: residual, train.penalty: fixed}}
train.marquardt_limit: {choices: [800, 0], when: {model.growth: residual, train.penalty: fixed}}
train.joint_lr: {low: 0.005, high: 0.04, log: true, when: {model.growth: residual, train.penalty: fixed}}
train.input_noise: {choices: [0, 0.04, 0.1, 0.2], when: {train.marquardt_limit: 0}}
