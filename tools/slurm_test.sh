#!/usr/bin/env bash
# Test under Slurm. GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS are as in mmdet.
set -euo pipefail
if (($# < 3)); then
    echo "usage: $0 PARTITION JOB_NAME CONFIG [CHECKPOINT] [flags of tools/test.py]" >&2
    exit 2
fi
source "$(dirname "$0")/environment.sh"
GPUS=${GPUS:-8}
GPUS_PER_NODE=${GPUS_PER_NODE:-$((GPUS < 8 ? GPUS : 8))}

exec srun -p "$1" --job-name="$2" --kill-on-bad-exit=1 \
    --gres="gpu:$GPUS_PER_NODE" --ntasks="$GPUS" --ntasks-per-node="$GPUS_PER_NODE" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" ${SRUN_ARGS:-} \
    "$PYTHON" -u "$TOOLS/test.py" "${@:3}" --launcher=slurm
