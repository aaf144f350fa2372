# shellcheck shell=bash
# What every script shares: paths, failing, and getting prerequisites.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/hook
export ROOT CACHE

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

step() {
  printf '\n== %s (at %d s)\n' "$*" "$SECONDS" >&2
}

has() {
  command -v "$1" >/dev/null
}

# install_packages WHAT PACKAGE...: installs as root on Debian, and otherwise says how to.
install_packages() {
  local what=$1
  shift
  if ((EUID != 0)) || ! has apt-get; then
    die "$what is missing; on Debian or Ubuntu: sudo apt-get install $*"
  fi
  echo "Installing $*" >&2
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2
}

# need COMMAND...: makes sure that each command is there.
need() {
  local command
  for command; do
    has "$command" && continue
    case $command in
      cargo) die "Rust is missing; install it from https://rustup.rs" ;;
      cc | c++ | make) install_packages "$command" build-essential ;;
      go) install_packages go golang-go ;;
      java) install_packages java default-jre-headless ;;
      mvn) install_packages mvn maven ;;
      ps) install_packages ps procps ;;
      *) install_packages "$command" "$command" ;;
    esac
  done
}

# cached DIR COMMAND...: has COMMAND fill DIR, unless an earlier call finished doing so.
cached() {
  local dir=$1
  shift
  [[ -e $dir/.complete ]] && return
  rm -rf "$dir"
  mkdir -p "$dir"
  "$@" >&2
  touch "$dir/.complete"
}

# Names a cache entry after the file that defines it, so that an edit takes effect.
fingerprint() {
  cksum <"$1" | cut -d' ' -f1
}

need_rust() {
  # perl configures the vendored OpenSSL.
  need cargo cc c++ make perl
}

# From 1.21 on, Go fetches the toolchain that go.mod names.
need_go() {
  need go
  [[ $(go env GOVERSION) =~ go1\.([0-9]+) && ${BASH_REMATCH[1]} -ge 21 ]] ||
    die "Go 1.21 or later is needed; install it from https://go.dev/dl"
}

# The reference gateway, unlike hook, links the system's OpenSSL and zlib.
need_reference_libraries() {
  need pkg-config
  pkg-config --exists openssl zlib || install_packages "OpenSSL or zlib" libssl-dev zlib1g-dev
}

create_venv() {
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "Python 3.11 or later is needed"
  python3 -c 'import ensurepip' 2>/dev/null || install_packages "Python's venv module" python3-venv
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check -r "$ROOT/requirements-dev.txt"
}

# Puts a Python with the pinned packages first on the path.
use_python() {
  local venv
  need python3
  venv=$CACHE/venv/$(fingerprint "$ROOT/requirements-dev.txt")
  cached "$venv" create_venv "$venv"
  export PATH=$venv/bin:$PATH PYTHONPATH=$ROOT:$ROOT/scripts
}
