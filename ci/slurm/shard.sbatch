#!/usr/bin/env bash
# One task of a job array. Arguments: the stem of its report's name, the number of shards, and the command.
#SBATCH --cpus-per-task=4
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -uo pipefail

report=$1-$SLURM_ARRAY_TASK_ID.json shards=$2
shift 2

# Slurm itself requeues a task that is preempted or loses its node. This does so for one that is about to reach its
# time limit, or whose process was killed, as for want of memory.
requeue() {
    echo "requeueing: $1"
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    exit 2
}
requeues_left=$((3 - ${SLURM_RESTART_COUNT:-0}))
if ((requeues_left > 0)); then
    trap 'requeue "the time limit is near"' USR1
else
    # The last attempt uses its last minute too. A trap that returned would cut `wait` short.
    trap '' USR1
fi

# Under CI nothing is written to snapshots/, which the other shards are reading.
CI=true "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards" --json "$report" --resume &
wait $!
status=$?
if ((status == 128 + 9 && requeues_left > 0)); then requeue "the process was killed"; fi
exit "$status"
