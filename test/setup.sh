#!/usr/bin/env bash
# Installs what `make test` and `make demo` need. Run as root; a second run does nothing.
#
#   packages  Debian packages, system-wide
#   tools     Go, if it is missing; golangci-lint, Kubernetes, etcd and node components, under $NODEKILN_LAB
set -euo pipefail
umask 022

lab=${NODEKILN_LAB:-/var/cache/nodekiln-lab}
go_version=1.26.8
lint_version=2.12.2
kubernetes=1.34.3
containerd=2.3.7

say() { echo "setup: $*" >&2; }

install_packages() {
	local missing=() package
	for package in ca-certificates curl debian-archive-keyring dosfstools e2fsprogs iproute2 kmod libseccomp2 \
		mmdebstrap mtools ovmf qemu-system-x86 qemu-utils uidmap; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	say "installing the packages ${missing[*]}"
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# download URL FILE: fetches an official release, and checks it against URL.sha256.
download() {
	curl -fsSL --retry 3 -o "$2" "$1"
	echo "$(curl -fsSL --retry 3 "$1.sha256")  $2" | sha256sum --check --quiet
}

# from_conda PACKAGE...: installs into ./env, or fails if this machine has no micromamba.
from_conda() {
	command -v micromamba >/dev/null &&
		micromamba create --quiet --yes --prefix "$PWD/env" --override-channels --channel conda-forge "$@"
}

# Each get_ function fills the current, empty folder.

get_go() {
	download "https://dl.google.com/go/go$go_version.linux-amd64.tar.gz" go.tar.gz
	tar --strip-components=1 -xzf go.tar.gz
	rm go.tar.gz
}

get_lint() {
	if from_conda golangci-lint="$lint_version"; then
		cp env/bin/golangci-lint .
		rm -r env
	else
		GOBIN=$PWD go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$lint_version"
	fi
}

get_kubernetes() {
	local program programs=(kube-apiserver kube-controller-manager kube-scheduler kubeadm kubectl kubelet)
	if from_conda kubernetes-{server,node,client}="$kubernetes"; then
		for program in "${programs[@]}"; do cp "env/bin/$program" .; done
		rm -r env
	else
		for program in "${programs[@]}"; do
			download "https://dl.k8s.io/release/v$kubernetes/bin/linux/amd64/$program" "$program"
		done
	fi
	chmod 755 "${programs[@]}"
}

# pack_containerd FOLDER: makes an archive in the shape of the official one.
pack_containerd() {
	tar -C "$1" -czf containerd.tar.gz bin/containerd bin/containerd-shim-runc-v2 bin/ctr
}

get_containerd() {
	GOBIN=$PWD/bin go install -tags no_btrfs -ldflags '-s -w' \
		github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2,ctr}@"v$containerd"
	pack_containerd .
	rm -r bin
}

# extract SUITE PACKAGES: unpacks into ./root and installs nothing, so no service starts.
extract() {
	mmdebstrap --quiet --mode=unshare --variant=extract --include="$2" \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg "$1" root
}

get_bookworm() {
	extract bookworm containerd,runc,containernetworking-plugins,etcd-server
	cp root/usr/sbin/runc root/usr/bin/etcd .
	tar -C root/usr/lib/cni -czf cni.tgz .
	pack_containerd root/usr
	rm -r root
}

get_trixie() {
	extract trixie containerd
	pack_containerd root/usr
	rm -r root
}

# tool NAME VERSION: makes $lab/tools/NAME a link to a folder that get_NAME has filled whole.
tool() {
	local dir=$lab/tools/$1-$2
	if [[ ! -d $dir ]]; then
		say "installing $1 $2 under $lab/tools"
		rm -rf "$dir.partial"
		mkdir -p "$dir.partial"
		(
			cd "$dir.partial"
			"get_$1"
		)
		mv "$dir.partial" "$dir"
	fi
	ln -sfn "$1-$2" "$lab/tools/$1"
}

[[ $(uname -m) == x86_64 ]] || { say "the lab needs an amd64 machine"; exit 1; }
install_packages
export PATH=$lab/tools/go/bin:$PATH CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false'
# From 1.21 on, Go fetches the release that go.mod names.
[[ $(go env GOVERSION 2>/dev/null) =~ ^go1\.(2[1-9]|[3-9][0-9]) ]] || tool go "$go_version"
export GOTOOLCHAIN=go$go_version
tool lint "$lint_version"
tool kubernetes "$kubernetes"
tool containerd "$containerd"
tool bookworm 12
tool trixie 13
# Container nodes share this kernel, and cannot load modules themselves.
[[ -d /proc/sys/net/bridge ]] || modprobe br_netfilter
grep -qw overlay /proc/filesystems || modprobe overlay
