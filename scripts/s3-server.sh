#!/usr/bin/env bash
# Puts SeaweedFS, the S3 server of the tests, at $1/bin/weed: the one on PATH, or
# else one from conda-forge. It does nothing if $1/bin/weed exists.
set -euo pipefail
dir=${1:?give the folder to install in}

[[ ! -x $dir/bin/weed ]] || exit 0
if weed=$(command -v weed); then
	mkdir -p "$dir/bin"
	ln -sf "$weed" "$dir/bin/weed"
elif command -v micromamba >/dev/null; then
	micromamba create --quiet --yes --prefix "$dir" --channel conda-forge 'seaweedfs>=4.18'
else
	echo "the tests need SeaweedFS 4.18 or later: put its program weed on PATH, or install micromamba" >&2
	exit 1
fi
