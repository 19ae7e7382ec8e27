#!/bin/sh
# Usage: create_venv.sh DIRECTORY VERSION
# Creates a virtual environment with that Python version, unless DIRECTORY already is one.
set -eu
directory=$1 version=$2

has_version() {
    "$1" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

has_version "$directory/bin/python" && test -x "$directory/bin/pip" && exit
for python in "${PYTHON:-python$version}" python3; do
    # Debian's Python fails here without its venv package.
    has_version "$python" && "$python" -m venv --clear "$directory" && exit
done
command -v uv >/dev/null && exec uv venv --quiet --clear --seed --python "$version" "$directory"
echo "Python $version is missing: install it or uv (https://docs.astral.sh/uv/), and try again" >&2
exit 1
