#!/usr/bin/env bash
# Installs ruff and mypy in the folder $1, from conda-forge if micromamba is here, else from PyPI.
set -euo pipefail
ruff=0.16 mypy=2.3

if command -v micromamba >/dev/null; then
	micromamba create --quiet --yes --prefix "$1" --channel conda-forge "ruff=$ruff" "mypy=$mypy"
elif python3 -m venv "$1"; then
	"$1/bin/pip" install --quiet "ruff==$ruff.*" "mypy==$mypy.*"
else
	echo "ruff and mypy cannot be installed: install the package python3-venv, or micromamba" >&2
	exit 1
fi
