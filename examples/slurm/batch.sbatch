#!/bin/bash
# Starts Ray on the nodes of one Slurm job, and runs a batch there under Apptainer.
# NOT RUN: this script has been checked for syntax only, never on a Slurm cluster. Try it on two tasks first.
#
#   sbatch examples/slurm/batch.sbatch verified --model vllm/NAME --base-url URL --out "$SCRATCH/runs/a"
#
# Before you submit it:
#   - Activate an environment with `pip install '.[ray]'` that every node can read, and load Apptainer.
#   - Run `ray get-auth-token --generate` once. The nodes read the token from your home folder.
#   - Run `confucius build "$SCRATCH/bundle"` on a machine with a network.
# If the job runs out of time, submit the same command again, and the batch goes on.
#SBATCH --job-name=confucius
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

# Rollouts at a time on each node. Keep this times --memory (8 GB by default) below a node's memory.
slots=${SLOTS:-16}
# One file for each image, shared by all nodes and all jobs. Lustre, GPFS and NFS will do.
export CONFUCIUS_IMAGE_CACHE=${SCRATCH:?Set SCRATCH to a folder that every node can write}/confucius-images
# Each node unpacks the images that it needs on its own disk, where its containers also write.
export CONFUCIUS_LOCAL_DISK=${LOCAL_DISK:-/tmp}
export RAY_USAGE_STATS_ENABLED=0

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
address=$head:6379
start=(ray start --block --resources "{\"confucius\": $slots}")

srun --overlap --nodes=1 --ntasks=1 --nodelist="$head" "${start[@]}" --head --port=6379 --include-dashboard=false &
for _ in $(seq 60); do
    ray health-check --address "$address" >/dev/null 2>&1 && break
    sleep 2
done
if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --overlap --nodes=$others --ntasks=$others --exclude="$head" "${start[@]}" --address "$address" &
fi

# As this script's own process, it gets the SIGTERM that Slurm sends two minutes before the time limit.
exec confucius run "$@" --engine apptainer --ray "$address" --bundle "$SCRATCH/bundle"
