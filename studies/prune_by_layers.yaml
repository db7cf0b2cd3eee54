# Compare trials after layers 1, 2, 4 and so on, and keep the better half at each rung.
data:
  path: sklearn:friedman2
  target: target
pruner: {name: successive_halving, resource: layers, min_resource: 1, reduction_factor: 2}
timeout: 30
