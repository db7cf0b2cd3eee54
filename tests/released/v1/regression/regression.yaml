data: {path: table.csv, target: y}
output: out
workers: 1
report: false
n_trials: 3
train.max_layer_count: 2
