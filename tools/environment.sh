# Sourced by the launch scripts. Sets TOOLS, and PYTHON to the checkout's .venv if it has one.
TOOLS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=$TOOLS/../.venv/bin/python
    [[ -x $PYTHON ]] || PYTHON=$(command -v python || command -v python3)
fi
export PYTHONPATH=$TOOLS/../projects${PYTHONPATH:+:$PYTHONPATH}
