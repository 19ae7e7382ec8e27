#!/usr/bin/env bash
# Test with one process for each GPU, or on CPUs. For several nodes, run it on each with
# NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
count='^[1-9][0-9]*$'
if [[ ${3:-} =~ $count && $2 != -* ]]; then
    processes=$3
    set -- "$1" ${2:+"$2"} "${@:4}"
elif [[ ${2:-} =~ $count ]]; then
    processes=$2
    set -- "$1" "${@:3}"
else
    echo "usage: $0 CONFIG [CHECKPOINT] PROCESSES [flags of tools/test.py]" >&2
    exit 2
fi
source "$(dirname "$0")/environment.sh"

exec "$PYTHON" -m torch.distributed.run --nproc-per-node="$processes" \
    --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" \
    --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" \
    "$TOOLS/test.py" "$@" --launcher pytorch
