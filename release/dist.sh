#!/usr/bin/env bash
# Finishes out/dist: adds the agents, the images and the chart to what GoReleaser has made, and the checksums of all.
set -euo pipefail
cd "$(dirname "$0")/.."
dist=out/dist
find "$dist" -mindepth 1 -maxdepth 1 ! -name '*.tar.gz' ! -name '*.deb' -exec rm -r {} +

controllers=()
for arch in amd64 arm64; do
	cp "out/nodekiln-agent-$arch" "$dist/nodekiln-agent_${VERSION}_linux_$arch"
	GOARCH=$arch go build -ldflags '-s -w' -o "out/$arch/" ./cmd/nodekiln-controller
	controllers+=("$arch=out/$arch/nodekiln-controller")
done
go run ./release/pack controller "$dist/nodekiln-controller_$VERSION.oci.tar" "${controllers[@]}"
go run ./release/pack chart "$dist/nodekiln-chart_$VERSION.tgz"

# The builder image is a bare Debian 13, in which apt installs the package with what that depends on.
arch=$(dpkg --print-architecture)
# shellcheck disable=SC2016 # mmdebstrap expands $1
mmdebstrap --quiet --mode=unshare --variant=apt --format=tar --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--include=ubuntu-keyring --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--customize-hook="upload $dist/nodekiln_${VERSION}_$arch.deb /tmp/nodekiln.deb" \
	--customize-hook='chroot "$1" env -u APT_CONFIG apt-get install --yes -qq --no-install-recommends /tmp/nodekiln.deb >/dev/null' \
	--customize-hook='rm "$1/tmp/nodekiln.deb" "$1/etc/hostname" "$1/etc/resolv.conf"' trixie >out/builder.tar
go run ./release/pack builder "$dist/nodekiln-builder_${VERSION}_$arch.tar" "$arch=out/builder.tar"
rm out/builder.tar

cd "$dist"
sha256sum nodekiln* >SHA256SUMS
