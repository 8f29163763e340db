#!/usr/bin/env bash
# Boots Debian's kernel under QEMU, with cgroup v2 only, and runs tests there.
# Usage: run.sh PACKAGE PATTERN [PACKAGE PATTERN]...
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
cd "$(dirname "$0")/../.."

for program in qemu-system-x86_64 mmdebstrap; do
	command -v $program >/dev/null || {
		echo "$program is missing. On Debian for amd64: apt-get install qemu-system-x86 mmdebstrap" >&2
		exit 1
	}
done

cache=${SANDQ_CACHE_DIR:-$HOME/.cache/sandq}
system=$cache/cgroup2-system
if [[ ! -d $system ]]; then
	suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
	mkdir -p "$cache"
	rm -rf "$system.new"
	# shellcheck disable=SC2016 # apt fills these in
	apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' "Release: $suite" | sort -u |
		mmdebstrap --quiet --variant=extract \
			--include=bash,busybox,containerd,coreutils,e2fsprogs,kmod,linux-image-cloud-amd64,redis-server,runc "$suite" "$system.new" -
	mv "$system.new" "$system"
fi

work=$(mktemp -d /var/tmp/sandq-cgroup2.XXXXXX)
trap 'rm -rf "$work"' EXIT
root=$work/root
cp -a "$system" "$root"
mkdir -p "$root"/{dev,proc,run,sys,tmp,var/tmp,programs,cache/images}
ln -s bash "$root/bin/sh"
cp test/cgroup2/init.sh "$root/init"
cp "$(go run ./test/image default)" "$root/cache/images/"
go build -o "$root/programs/" ./cmd/sandq ./cmd/sandq-guest ./internal/testenv/probe
while (($#)); do
	mkdir -p "$root/tests/$1"
	[[ ! -d $1/testdata ]] || cp -r "$1/testdata" "$root/tests/$1/"
	go test -c -o "$root/tests/$1/test" "./$1"
	printf '%s %s\n' "$1" "$2" >>"$root/tests/list"
	shift 2
done
truncate -s 12G "$work/disk"
mkfs.ext4 -q -O ^has_journal -d "$root" "$work/disk"

# That kernel has NVMe and ext4 built in, so it needs no initial RAM disk.
# Without random addresses, the emulator translates each program once.
qemu-system-x86_64 -accel "${QEMU_ACCEL:-tcg}" -cpu Nehalem -smp 2 -m 4G -nodefaults -nic none -display none -no-reboot -serial stdio \
	-drive "file=$work/disk,if=none,id=disk,format=raw,cache=unsafe" -device nvme,drive=disk,serial=sandq \
	-kernel "$(echo "$system"/boot/vmlinuz-*)" \
	-append 'root=/dev/nvme0n1 rw init=/init console=ttyS0 loglevel=2 panic=-1 mitigations=off norandmaps cgroup_no_v1=all' </dev/null | tee "$work/log"
grep -q '^all tests passed' "$work/log"
