# Friedman's first problem: 10 sin(π x1 x2) + 20 (x3 - 0.5)² + 10 x4 + 5 x5, with five irrelevant
# columns. The noise has a standard deviation of 1, which is the lowest achievable RMSE.
data:
  path: sklearn:friedman1
  target: target
timeout: 30
