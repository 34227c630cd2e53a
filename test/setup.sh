#!/usr/bin/env bash
# Installs what the tests need. Run as root; a second run does nothing.
# Debian packages go in system-wide, and all other tools under $NODEKILN_LAB.
#
#   setup.sh           for `make test` and `make demo`
#   setup.sh long      also Packer, Ignition, OpenTofu, moto, Azurite, ECR's and ACR's credential providers,
#                      kube-proxy, crictl, critest, flannel, NVIDIA's wrapper, BusyBox, dnsmasq, crun, Lynis, Debian 13's containerd package,
#                      Helm, aws-iam-authenticator, nodeadm, a current etcd, Karpenter's and Cluster API's code for user data,
#                      Trivy, grype, Debian 12's kernel, the Debian 11 packages that stand in for Ubuntu's,
#                      and the last release of nodekiln, built from this checkout's history
#   setup.sh arm64     also emulators, and components for arm64
#   setup.sh upstream  also Ubuntu's keyring
#   setup.sh bench     also a Debian 13 root with mkosi
#   setup.sh release   also libfaketime, skopeo and actionlint
#   setup.sh dist      only Go, GoReleaser, git and mmdebstrap
set -euo pipefail
umask 022

lab=${NODEKILN_LAB:-/var/cache/nodekiln-lab}
checkout=$(cd "$(dirname "$0")/.." && pwd)
generators=$checkout/test/long/clusters/testdata
released=d2557dd
go_version=1.26.8
lint_version=2.12.2
kubernetes=1.34.3
containerd=2.3.7
unpatched=2.3.6
packer=1.15.1
ignition=2.24.0
moto=5.1.22
azurite=3.37.0
azurite_date=2026-12-15
opentofu=1.11.5
providers=1.37
crictl=1.34.0
flannel=0.28.11
nvidia=1.20.2
goreleaser=2.11.2
actionlint=1.7.12
authenticator=0.7.20
nodeadm=0.0.0-20240229193347-cfab22a10647
karpenter=1.14.0
capi=1.14.2
helm=4.2.0
etcd=3.6.17
trivy=0.70.0
grype=0.110.0

say() { echo "setup: $*" >&2; }

install_packages() {
	local missing=() package
	for package in "$@"; do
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

# conda_env PACKAGE...: is from_conda for what has no plain download, so it brings micromamba along.
conda_env() {
	if ! command -v micromamba >/dev/null; then
		download https://github.com/mamba-org/micromamba-releases/releases/download/2.3.3-0/micromamba-linux-64 micromamba
		chmod 755 micromamba
	fi
	PATH=$PATH:$PWD from_conda "$@"
}

# Each get_ function fills the current, empty folder.

get_go() {
	download "https://dl.google.com/go/go$go_version.linux-amd64.tar.gz" go.tar.gz
	tar --strip-components=1 -xzf go.tar.gz
	rm go.tar.gz
}

# conda_or_go PROGRAM VERSION PACKAGE: takes the program from conda-forge, or builds its Go package.
conda_or_go() {
	if from_conda "$1=$2"; then
		cp "env/bin/$1" .
		rm -r env
	else
		GOBIN=$PWD go install "$3@v$2"
	fi
}

get_lint() { conda_or_go golangci-lint "$lint_version" github.com/golangci/golangci-lint/v2/cmd/golangci-lint; }

get_goreleaser() { conda_or_go goreleaser "$goreleaser" github.com/goreleaser/goreleaser/v2; }

get_actionlint() { conda_or_go actionlint "$actionlint" github.com/rhysd/actionlint/cmd/actionlint; }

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
		github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2,ctr}@"v${1:-$containerd}"
	pack_containerd .
	rm -r bin
}

get_unpatched() { get_containerd "$unpatched"; }

# extract SUITE PACKAGES [OPTION...]: unpacks into ./root and installs nothing, so no service starts.
extract() {
	mmdebstrap --quiet --mode=unshare --variant=extract --include="$2" \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg "${@:3}" "$1" root
}

get_bookworm() {
	extract bookworm containerd,runc,containernetworking-plugins,etcd-server
	cp root/usr/sbin/runc root/usr/bin/etcd .
	tar -C root/usr/lib/cni -czf cni.tgz .
	pack_containerd root/usr
	rm -r root
}

get_trixie() {
	extract trixie containerd,runc
	cp root/usr/sbin/runc .
	pack_containerd root/usr
	rm -r root
}

# Debian 12's QEMU now and then panics the kernel that it emulates. Debian 13's runs here with its own libraries.
get_qemu() {
	extract trixie qemu-system-x86
	cat >qemu-system-x86_64 <<-'END'
		#!/bin/sh
		usr=${0%/*}/root/usr
		export QEMU_MODULE_DIR="$usr/lib/x86_64-linux-gnu/qemu"
		exec "$usr/lib64/ld-linux-x86-64.so.2" --library-path "$usr/lib/x86_64-linux-gnu" \
			"$usr/bin/qemu-system-x86_64" -L "$usr/share/qemu" "$@"
	END
	chmod 755 qemu-system-x86_64
}

# Debian 13's own runtime, for a node that kubeadm joins.
get_packaged() {
	# shellcheck disable=SC2016 # mmdebstrap expands $1
	extract trixie containerd,runc --extract-hook='cp "$1"/var/cache/apt/archives/containerd_*.deb "$1"/var/cache/apt/archives/runc_*.deb .'
	rm -r root
}

get_packer() {
	if from_conda packer="$packer"; then
		cp env/bin/packer .
		rm -r env
	else
		local release=https://releases.hashicorp.com/packer/$packer/packer_$packer
		curl -fsSL --retry 3 -O "${release}_linux_amd64.zip"
		curl -fsSL --retry 3 "${release}_SHA256SUMS" | sha256sum --check --quiet --ignore-missing
		unzip -q ./*.zip packer
		rm ./*.zip
	fi
}

# Debian's own Ignition is too old for spec 3.4.
get_ignition() {
	CGO_ENABLED=1 GOBIN=$PWD go install -ldflags '-s -w -X github.com/coreos/ignition/v2/internal/distro.selinuxRelabel=false' \
		"github.com/coreos/ignition/v2/internal@v$ignition"
	mv internal ignition
}

get_proxy() {
	if from_conda kubernetes-node="$kubernetes"; then
		cp env/bin/kube-proxy .
		rm -r env
	else
		download "https://dl.k8s.io/release/v$kubernetes/bin/linux/amd64/kube-proxy" kube-proxy
	fi
	chmod 755 kube-proxy
}

get_crictl() { GOBIN=$PWD go install -ldflags '-s -w' "sigs.k8s.io/cri-tools/cmd/crictl@v$crictl"; }

# critest is a test program, which `go install` cannot make.
get_critest() {
	go mod download "sigs.k8s.io/cri-tools@v$crictl"
	go test -C "$(go env GOMODCACHE)/sigs.k8s.io/cri-tools@v$crictl" -c -vet=off -mod=readonly -ldflags '-s -w' -o "$PWD/critest" ./cmd/critest
}

# Without its backend for Tencent's cloud, whose SDK not every module proxy serves.
get_flannel() {
	go mod download "github.com/flannel-io/flannel@v$flannel"
	cp -r --no-preserve=mode "$(go env GOMODCACHE)/github.com/flannel-io/flannel@v$flannel" source
	sed -i /tencentvpc/d source/main.go
	CGO_ENABLED=1 go build -C source -ldflags '-s -w' -o "$PWD/flannel" .
	rm -r source
}

get_nvidia() {
	CGO_ENABLED=1 GOBIN=$PWD go install -ldflags '-s -w' "github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-container-runtime@v$nvidia"
}

# in_module MODULE@VERSION COMMAND...: runs a command of Go in a new module that requires that one, whose `replace` lines then do not count.
# The variable `replace` gives one of its own.
in_module() {
	mkdir -p source
	(
		cd source
		go mod init lab
		go mod edit -require "$1" ${replace:+-replace "$replace"}
		go "$2" -mod=mod "${@:3}"
	)
	rm -r source
}

get_authenticator() {
	in_module "sigs.k8s.io/aws-iam-authenticator@v$authenticator" build -ldflags '-s -w' -o "$PWD/" \
		sigs.k8s.io/aws-iam-authenticator/cmd/aws-iam-authenticator
}

# kubeadm's manifest is for a newer one than Debian's.
get_etcd() { in_module "go.etcd.io/etcd/server/v3@v$etcd" build -ldflags '-s -w' -o "$PWD/etcd" go.etcd.io/etcd/server/v3; }

get_nodeadm() { GOBIN=$PWD go install -ldflags '-s -w' "github.com/awslabs/amazon-eks-ami/nodeadm/cmd/nodeadm@v$nodeadm"; }

# generator NAME MODULE@VERSION: builds one of the tests' small programs around another project's code.
generator() {
	install -D "$generators/$1.go" source/main.go
	in_module "$2" build -ldflags '-s -w' -o "$PWD/$1" .
}

get_karpenter() { generator karpenter "github.com/aws/karpenter-provider-aws@v$karpenter"; }

get_capi() { replace=sigs.k8s.io/cluster-api/api=sigs.k8s.io/cluster-api/api@v$capi generator capi "sigs.k8s.io/cluster-api@v$capi"; }

get_helm() {
	conda_env kubernetes-helm="$helm"
	cp env/bin/helm .
	rm -r env
}

get_scanners() {
	conda_env trivy="$trivy" grype="$grype"
	cp env/bin/trivy env/bin/grype .
	rm -r env
}

# Debian 12's kernel is the old one of a Debian 13 node.
get_kernel() {
	# shellcheck disable=SC2016 # mmdebstrap expands $1
	extract bookworm linux-image-cloud-amd64 --extract-hook='cp "$1"/var/cache/apt/archives/linux-image-*.deb .'
	rm -r root
}

get_busybox() {
	extract trixie busybox-static
	cp root/usr/bin/busybox .
	rm -r root
}

get_crun() {
	extract trixie crun
	cp root/usr/bin/crun .
	rm -r root
}

# Debian 12 has 3.0.8, by which the targets are set.
get_lynis() {
	extract bookworm lynis
	cp -r root/usr/share/lynis/{db,include} root/usr/sbin/lynis root/etc/lynis/default.prf .
	mkdir plugins
	rm -r root
}

# The key lasts, so that the base whose modules it signs stays cached. It signs nothing that leaves the lab.
get_signing() {
	openssl req -new -x509 -newkey rsa:2048 -nodes -days 36500 -subj '/CN=lab modules' -keyout key.pem -out certificate.pem 2>/dev/null
	chmod 644 key.pem
}

get_released() {
	mkdir source
	git -c safe.directory="$checkout" -C "$checkout" archive "$released" | tar -x -C source
	go build -C source -ldflags '-s -w' -o "$PWD/" ./cmd/...
	rm -r source
}

get_moto() { conda_env moto="$moto" flask flask-cors; }

# Azurite has no lock file, so a date pins what it depends on.
get_azurite() {
	conda_env nodejs=22
	PATH=$PWD/env/bin:$PATH npm install --silent --prefix . --ignore-scripts --no-audit --no-fund --omit=dev \
		--before "$azurite_date" "azurite@$azurite"
}

get_opentofu() { conda_env opentofu="$opentofu" terraform-provider-aws=6.46.0 terraform-provider-azurerm=4.74.0; }

get_providers() {
	GOBIN=$PWD go install -ldflags '-s -w' "k8s.io/cloud-provider-aws/cmd/ecr-credential-provider@v$providers.0"
	GOBIN=$PWD go install -ldflags '-s -w' "sigs.k8s.io/cloud-provider-azure/cmd/acr-credential-provider@v$providers.6"
}

# All that the Ubuntu recipe asks for, under the names that Debian 11 has for it.
get_bullseye() {
	mkdir debs
	# Its security archive has ended, and no longer has all that its index lists.
	# shellcheck disable=SC2016 # mmdebstrap expands $1
	local main='--setup-hook=sed -i /security/d "$1/etc/apt/sources.list"' keep='--extract-hook=cp "$1"/var/cache/apt/archives/*.deb debs'
	extract bullseye '?essential' "$main" "$keep" --include="
		linux-image-cloud-amd64 initramfs-tools zstd shim-signed grub-efi-amd64 grub-efi-amd64-signed systemd-sysv udev dbus
		kmod e2fsprogs dosfstools cloud-init cloud-guest-utils fdisk netplan.io systemd-timesyncd eject gdisk isc-dhcp-client
		apt ca-certificates openssh-server sudo login procps less apparmor libseccomp2 iproute2 iptables
		nftables conntrack ethtool mount socat"
	rm -r root
	# Apart, since it conflicts with systemd-timesyncd.
	extract bullseye chrony "$main" "$keep"
	rm -r root
	# Debian 12's need a newer libc than Ubuntu 20.04 has.
	extract bullseye runc,containernetworking-plugins "$main"
	cp root/usr/sbin/runc .
	tar -C root/usr/lib/cni -czf cni.tgz .
	rm -r root
}

# qemu-user-static is not installed, since that would change the machine's own binfmt table.
get_emulator() {
	extract bookworm qemu-user-static
	cp root/usr/bin/qemu-aarch64-static .
	rm -r root
}

get_arm64() {
	extract trixie containerd,runc,containernetworking-plugins --architectures=arm64
	cp root/usr/sbin/runc .
	tar -C root/usr/lib/cni -czf cni.tgz .
	pack_containerd root/usr
	rm -r root
	# Kubernetes' module names its parts by folder, so a module that builds it must name them by version.
	mkdir source
	(
		cd source
		go mod init kubelet
		go mod edit -require "k8s.io/kubernetes@v$kubernetes"
		sed -n "s|^\t\(k8s.io/[^ ]*\) => ./staging.*|replace \1 => \1 v0.${kubernetes#1.}|p" \
			"$(go list -mod=mod -m -f '{{.GoMod}}' k8s.io/kubernetes)" >>go.mod
		GOARCH=arm64 go build -mod=mod -o ../kubelet -ldflags "-s -w -X k8s.io/component-base/version.gitVersion=v$kubernetes" k8s.io/kubernetes/cmd/kubelet
	)
	rm -r source
}

get_ubuntu() {
	extract trixie ubuntu-keyring
	cp root/usr/share/keyrings/ubuntu-archive-keyring.gpg .
	rm -r root
}

get_mkosi() {
	mmdebstrap --quiet --mode=unshare --variant=apt --keyring=/usr/share/keyrings/debian-archive-keyring.gpg --include="
		mkosi ca-certificates cpio dosfstools e2fsprogs grub-common kmod mount mtools python3-pefile systemd-repart systemd-ukify zstd" trixie root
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
install_packages ca-certificates curl debian-archive-keyring mmdebstrap uidmap
export PATH=$lab/tools/go/bin:$PATH CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false'
# From 1.21 on, Go fetches the release that go.mod names.
[[ $(go env GOVERSION 2>/dev/null) =~ ^go1\.(2[1-9]|[3-9][0-9]) ]] || tool go "$go_version"
export GOTOOLCHAIN=go$go_version
if [[ ${1:-} == dist ]]; then
	install_packages git
	tool goreleaser "$goreleaser"
	exit
fi
install_packages btrfs-progs dosfstools e2fsprogs iproute2 kmod libseccomp2 lbzip2 mtools openssl ovmf qemu-system-x86 qemu-utils
tool lint "$lint_version"
tool kubernetes "$kubernetes"
tool containerd "$containerd"
tool bookworm 12
tool trixie 13-2
tool qemu 13
tool unpatched "$unpatched"
case ${1:-} in
long)
	install_packages apt-utils dnsmasq-base gcc git libblkid-dev libc6-dev openssh-client sqlite3 unzip
	tool packer "$packer"
	tool ignition "$ignition"
	tool bullseye 11
	tool packaged 13
	tool released "$released"
	tool moto "$moto"
	tool azurite "$azurite"
	tool opentofu "$opentofu"
	tool providers "$providers"
	tool proxy "$kubernetes"
	tool crictl "$crictl"
	tool critest "$crictl"
	tool flannel "$flannel"
	tool nvidia "$nvidia"
	tool busybox 13
	tool crun 13
	tool lynis 12
	tool signing 1
	tool helm "$helm"
	tool scanners "$trivy-$grype"
	tool kernel 12
	tool authenticator "$authenticator"
	tool nodeadm "$nodeadm"
	tool etcd "$etcd"
	tool karpenter "$karpenter-$(cksum <"$generators/karpenter.go" | cut -d ' ' -f 1)"
	tool capi "$capi-$(cksum <"$generators/capi.go" | cut -d ' ' -f 1)"
	;;
arm64)
	install_packages qemu-efi-aarch64 qemu-system-arm
	tool emulator 7
	tool arm64 "$kubernetes"
	;;
upstream) tool ubuntu 13 ;;
bench) tool mkosi 25 ;;
release)
	install_packages git libfaketime skopeo
	tool actionlint "$actionlint"
	;;
esac
# Container nodes share this kernel, and cannot load modules themselves.
[[ -d /proc/sys/net/bridge ]] || modprobe br_netfilter
grep -qw overlay /proc/filesystems || modprobe overlay
