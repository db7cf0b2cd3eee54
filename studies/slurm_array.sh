#!/bin/bash
# Eight tasks of four workers each, on one study. They hold at most 80 connections.
#
#   export SONN_TUNE_STORAGE=postgresql://user:password@host/database
#   sbatch studies/slurm_array.sh my_study.yaml n_trials=2000
#
# Submit it again to resume after a time limit, or with a larger n_trials.
#SBATCH --job-name=sonn-tune
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=02:00:00
#SBATCH --requeue
set -euo pipefail

: "${SONN_TUNE_STORAGE:?set it to the URL of a PostgreSQL or MySQL database}"
# These come first, so that the same keys on the command line override them.
overrides=(workers="$SLURM_CPUS_PER_TASK")
grep -qs '^[^#]*\btimeout"\? *:' "$1" || overrides+=(timeout=7000)
# exec lets Slurm's SIGTERM reach the command, which then requeues its running trials.
exec sonn-tune "$1" "${overrides[@]}" "${@:2}"
