# Short formulas. Set model.max_parameters for another size.

model.max_parameters: {value: 100}
model.growth: {value: sparse}  # unless the study sets a key that sparse growth ignores

# Sparse growth. Each trial is a random restart.
train.seed: {low: 0, high: 1000000, when: {model.growth: sparse}}
train.complexity_penalty: {low: 0.8, high: 1.25, log: true, when: {model.growth: sparse}}

# Residual and classic growth: few neurons with few terms.
train.stop_train_epsilon_condition:  # margin
  {low: 1e-3, high: 3e-2, log: true, when: {model.growth: [residual, classic]}}
model.ref_functions:
  - {choices: [quadratic+bump+linear, quadratic+linear_cov, bump+linear], when: {model.growth: residual}}
  - {choices: [quadratic, linear_cov, cubic], when: {model.growth: classic}}
model.ref_functions.bump.dim: {low: 2, high: 6}
model.ref_functions.linear.dim: {low: 1, high: 8}
model.nbest_neurons: {low: 1, high: 3, when: {model.growth: [residual, classic]}}
model.knots: {low: 2, high: 5, when: {model.growth: residual}}
train.ridge_alpha: {low: 0.01, high: 3, log: true, when: {model.growth: residual}}
train.refine_steps: {low: 2, high: 8, when: {model.growth: residual}}
