#!/usr/bin/env bash
# Train with one process for each GPU, or on CPUs. For several nodes, run it on each with
# NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
if [[ ! ${2:-} =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 CONFIG PROCESSES [flags of tools/train.py]" >&2
    exit 2
fi
source "$(dirname "$0")/environment.sh"

exec "$PYTHON" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" \
    --node-rank="${NODE_RANK:-0}" \
    --master-addr="${MASTER_ADDR:-127.0.0.1}" \
    --master-port="${PORT:-29500}" \
    --nproc-per-node="$2" \
    "$TOOLS/train.py" "$1" --launcher pytorch "${@:3}"
