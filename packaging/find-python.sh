# Sourced by the scripts beside it. Sets $python to a Python for which TensorRT and TensorFlow have wheels.
for python in "${PYTHON:-python3}" python3 python3.13 python3.12 python3.11 python3.14 python ""; do
    if [ -z "$python" ]; then
        echo "TRT Studio needs Python 3.11 to 3.14, and none was found. Install one, or name it: PYTHON=/path/to/python $0" >&2
        exit 1
    fi
    "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null && break
done
