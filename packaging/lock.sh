#!/bin/sh
# Writes requirements.lock from pyproject.toml. Pins that still fit are kept; --upgrade moves them all.
set -eu
cd "$(dirname "$0")/.."
exec uv pip compile --quiet --universal --python-version 3.11 pyproject.toml --group dev --no-annotate \
    --overrides packaging/lock-overrides.txt --custom-compile-command packaging/lock.sh --output-file requirements.lock "$@"
