data: {path: table.csv, target: y}
output: out
workers: 1
report: false
n_trials: 2
folds: 2
train.max_layer_count: 2
model.nbest_neurons: 2
