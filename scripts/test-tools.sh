# shellcheck shell=bash
# Sourced from the repository's root: installs what the tests need, and puts it on the PATH.

scripts/install-packages chromium g++ gdb iproute2 libopenmpi-dev munge openmpi-bin openssh-client openssh-server \
  procps python3-venv slurm-wlm
if ! compgen -c lldb-dap >/dev/null; then
  # lldb-dap came with version 18, and a distribution's default lldb may be older.
  scripts/install-packages '^lldb-[0-9]+$'
fi
# Older versions do not know CUDA 13.
scripts/install-packages '^clang-[0-9]+$'

venv=$PWD/target/test-tools
if ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check -r tests/requirements.txt
  cp tests/requirements.txt "$venv"
fi
toolkit=$(echo "$venv"/lib/python3*/site-packages/nvidia/cu13)
export PATH=$venv/bin:$toolkit/bin:$PATH LIBRARY_PATH=$toolkit/lib${LIBRARY_PATH:+:$LIBRARY_PATH}
