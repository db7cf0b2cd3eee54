data: {path: table.csv, target: y}
output: out
workers: 1
report: false
n_trials: 2
folds: 2
search_space: compact
model.max_parameters: 20
train.max_layer_count: 6
