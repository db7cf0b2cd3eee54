"""The final stage: one plan, several candidate generators and one selector.

The command's process imports only modules that load no torch. Functions named `*_job` run in
workers, and import the modules that do their work when they are called.
"""
