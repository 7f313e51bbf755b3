#!/bin/bash
# Runs a command for each of four learning rates, two at a time.
#
#     sbatch sweep.sbatch python train.py

#SBATCH --job-name=sweep
#SBATCH --array=0-3%2
#SBATCH --gres=gpu:1
#SBATCH --time=30
#SBATCH --output=%x-%A_%a.out

rates=(1e-4 3e-4 1e-3 3e-3)
"$@" --lr "${rates[$SLURM_ARRAY_TASK_ID]}"
