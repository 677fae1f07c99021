#!/bin/sh
# Installs all that this checkout needs into .venv, and opens the window. --help lists the options.
set -eu
packaging=$(dirname "$0")
. "$packaging/find-python.sh"
exec "$python" "$packaging/installer/checkout.py" "$@"
