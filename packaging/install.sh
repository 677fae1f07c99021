#!/bin/sh
# Installs TRT Studio for this user, with a menu entry. --help lists the options.
set -eu
packaging=$(dirname "$0")
. "$packaging/find-python.sh"
exec "$python" "$packaging/installer/install.py" "$@"
