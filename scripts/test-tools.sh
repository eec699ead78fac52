# shellcheck shell=bash
# Source this from the repository's root to use the tests' own nvcc, nvdisasm and Python. It installs them first.

scripts/install-python-tools cuda runner
toolkit=$(echo "$PWD"/target/test-tools/lib/python3*/site-packages/nvidia/cu13)
export PATH=$PWD/target/test-tools/bin:$toolkit/bin:$PATH LIBRARY_PATH=$toolkit/lib${LIBRARY_PATH:+:$LIBRARY_PATH}
