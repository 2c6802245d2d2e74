#!/bin/sh
#SBATCH --job-name=dshkit
#SBATCH --array=0-3
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --output=shard-%a.log
#SBATCH --open-mode=append

# Not taken from the array's size, so that one shard can be submitted again by itself.
shards=4

exec dshkit batch tasks.jsonl \
  --shard "$SLURM_ARRAY_TASK_ID/$shards" \
  --out "results-$SLURM_ARRAY_TASK_ID.jsonl" \
  "$@"
