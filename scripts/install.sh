# Installs Tollbox and the packages of one lock file into .venv: install.sh LOCK_FILE
set -eu
lock=$1
# Behind a proxy that inspects TLS, uv must trust what this machine trusts.
export UV_SYSTEM_CERTS=1

fail() {
  echo "Error: $1" >&2
  exit 1
}

install_debian_packages() {
  missing=
  for package in "$@"; do
    status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
    [ "$status" = installed ] || missing="$missing $package"
  done
  [ -n "$missing" ] || return 0
  echo "Installing$missing"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
}

fetch_uv() {
  wanted=$(sed -n 's/^\(uv==[^ ]*\).*/\1/p' "$lock")
  if python3 -m venv .tools >/dev/null 2>&1; then
    .tools/bin/pip install --quiet --disable-pip-version-check "$wanted"
  elif python3 -m pip --version >/dev/null 2>&1; then
    python3 -m pip install --quiet --disable-pip-version-check --upgrade --target .tools "$wanted"
  else
    fail "this needs uv, or Python 3 with venv (sudo apt-get install python3-venv)"
  fi
}

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  install_debian_packages ca-certificates libseccomp2 python3 python3-venv
fi

uv=$(PATH=$PWD/.venv/bin:$PWD/.tools/bin:$PATH && command -v uv) || {
  fetch_uv
  uv=$PWD/.tools/bin/uv
}

# The system's Python if it fits, else one that uv fetches. coincurve has no wheel for 3.14.
[ -x .venv/bin/python ] || PATH=/usr/bin:$PATH "$uv" venv --quiet --clear --seed --python '>=3.11,<3.14' .venv
echo "Installing the Python packages of $lock"
"$uv" pip install --quiet --python .venv --compile-bytecode --requirement "$lock" --editable .
