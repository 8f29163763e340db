#!/usr/bin/env bash
# Builds packages into dist/: for Linux a tarball and a .deb of all programs, and
# for macOS a tarball of the CLI. Arguments are platforms, such as linux/arm64.
#
# VERSION follows the latest tag unless it is set, and DIST is where they go.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

say() { echo "dist: $*" >&2; }
fail() { say "$@" && exit 1; }

(($# > 0)) || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
for platform; do
	[[ $platform =~ ^(linux|darwin)/(amd64|arm64)$ ]] || fail "$platform is not linux or darwin, a slash, and amd64 or arm64"
done
command -v dpkg-deb >/dev/null || [[ $* != *linux* ]] || fail "dpkg-deb is missing: install the package dpkg"

if [[ -z ${VERSION:-} ]]; then
	commit=$(git rev-parse --short HEAD) || fail "this is not a git checkout, so set VERSION"
	VERSION=$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo "0.0.0-$(git rev-list --count HEAD)-g$commit")
fi
version=${VERSION#v}
[[ $version =~ ^[0-9][0-9A-Za-z.+-]*$ ]] || fail "VERSION is '$VERSION', but must be such as 1.2.3 or 1.2.3-rc.1"
# For dpkg, commits after a tag must sort after it, and a pre-release before its release.
deb_version=$(sed -E 's/-([0-9]+)-g([0-9a-f]+)$/+\1.g\2/; s/-/~/g' <<<"$version")

# With one date for all files, the same commit gives the same bytes.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
dist=${DIST:-dist}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dist"

# build OS ARCH PROGRAM FILE
build() {
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 go build -trimpath -buildvcs=false \
		-ldflags "-s -w -X github.com/sandq/sandq/internal/version.release=v$version" -o "$4" "./cmd/$3"
}

# Each tarball is laid out as /usr/local is.
build "$(go env GOHOSTOS)" "$(go env GOHOSTARCH)" sandq "$work/sandq"
mkdir -p "$work"/share/{doc/sandq,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
"$work/sandq" completion bash >"$work/share/bash-completion/completions/sandq"
"$work/sandq" completion zsh >"$work/share/zsh/site-functions/_sandq"
"$work/sandq" completion fish >"$work/share/fish/vendor_completions.d/sandq.fish"
# The steps in deployments/ leave files with secrets there.
tar -c --exclude=.env --exclude=secrets.env README.md CHANGELOG.md docs deployments | tar -x -C "$work/share/doc/sandq/"

# deb TREE ARCH
deb() {
	local root=$work/deb-$2
	mkdir -p "$root"/{DEBIAN,usr,etc/sandq,lib/systemd/system}
	cp -R "$1"/{bin,share} "$root/usr/"
	mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
	cp deployments/systemd/*.service "$root/lib/systemd/system/"
	install -m 644 deployments/systemd/sandq.yaml "$root/etc/sandq/"
	install -m 600 deployments/systemd/*.env "$root/etc/sandq/"
	(cd "$root" && printf '/%s\n' etc/sandq/*) >"$root/DEBIAN/conffiles"
	install -m 755 deployments/debian/{postinst,prerm} "$root/DEBIAN/"
	{
		printf 'Version: %s\nArchitecture: %s\nInstalled-Size: %s\n' "$deb_version" "$2" "$(du -sk --apparent-size "$root" | cut -f1)"
		cat deployments/debian/control
	} >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$dist/sandq_${version}_$2.deb" >/dev/null
}

for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=sandq_${version}_${os}_$arch
	say "building $name"
	build "$os" "$arch" sandq "$work/$name/bin/sandq"
	cp -R "$work/share" "$work/$name/"
	if [[ $os == linux ]]; then
		for program in sandq-guest dispatcher worker; do
			build "$os" "$arch" $program "$work/$name/bin/sandq-${program#sandq-}"
		done
		deb "$work/$name" "$arch"
	fi
	tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -c "$name" | gzip -n >"$dist/$name.tar.gz"
done
(cd "$dist" && sha256sum "sandq_${version}_"* >SHA256SUMS)
say "wrote $dist/SHA256SUMS and the files that it lists"
