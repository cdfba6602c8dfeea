# shellcheck shell=bash
# Sourced by every script: strict mode, the repository as working folder, and set-up helpers.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TOOLS="$PWD/.tools"
export PATH="$TOOLS/python/bin:$PATH"

# apt_install PACKAGE...
apt_install() {
  if ! command -v apt-get >/dev/null; then
    echo "Install these with your package manager, then run this again: $*" >&2
    return 1
  fi
  local elevated=(env DEBIAN_FRONTEND=noninteractive)
  [[ $EUID -eq 0 ]] || elevated=(sudo "${elevated[@]}")
  "${elevated[@]}" apt-get update -qq
  "${elevated[@]}" apt-get install -qq --no-install-recommends "$@"
}

# when_changed NAME FILE COMMAND...: runs COMMAND unless it last succeeded on this content of FILE.
when_changed() {
  local stamp="$TOOLS/stamps/$1" input=$2
  shift 2
  cmp -s "$input" "$stamp" && return
  "$@"
  mkdir -p "$(dirname "$stamp")"
  cp "$input" "$stamp"
}

# python_environment FOLDER/NAME.txt: makes the virtual environment .tools/NAME from those requirements.
python_environment() {
  local name
  name=$(basename "$1" .txt)
  when_changed "$name" "$1" install_python_packages "$TOOLS/$name" "$1"
}

install_python_packages() {
  [[ -x $1/bin/pip ]] || python3 -m venv "$1"
  "$1/bin/pip" install --quiet --requirement "$2"
}

# conda_environment NAME: makes .tools/NAME from the conda-forge packages in tests/e2e/requirements/NAME.conda.
conda_environment() {
  local folder=$TOOLS/$1 packages=tests/e2e/requirements/$1.conda
  [[ -d $folder ]] || rm -f "$TOOLS/stamps/$1"
  when_changed "$1" "$packages" install_conda_packages "$folder" "$packages"
}

install_conda_packages() {
  rm -rf "$1"
  xargs "$TOOLS/python/bin/python" scripts/conda_install.py "$1" <"$2"
}
