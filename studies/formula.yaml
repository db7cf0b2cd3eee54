# The best formula of at most 40 parameters. It is written to runs/formula/formula.md.
data:
  path: sklearn:friedman1
  target: target
search_space: compact
model:
  max_parameters: 40
timeout: 30
