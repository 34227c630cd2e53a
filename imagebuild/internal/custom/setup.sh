# Makes an Image's accounts, runs its hooks and compiles its modules, inside the system that is to be the image.
# The calls of these functions follow. On a running machine, ISOLATE is a command that takes the network away.
# shellcheck shell=sh
set -eu
umask 022
setup=${0%/*}
stale_initramfs=

fail() {
	echo "$*"
	exit 1
}

# account NAME UID GID GROUPS
account() {
	if [ "$(id -u "$1" 2>/dev/null):$(id -g "$1" 2>/dev/null)" = "$2:$3" ]; then
		usermod --append --groups "$4" "$1"
	else
		groupadd --gid "$3" "$1" && useradd --uid "$2" --gid "$3" --groups "$4" --create-home --no-log-init --shell /bin/bash "$1"
	fi || fail "cannot make the user $1; choose a name and ids that are free, and groups that exist"
}

# With no folders in the archive, a link such as /lib stays one.
early_files() {
	(cd "$setup/early" && find . ! -type d -print0 | tar --null --files-from - --create --file "$setup/early.tar")
	tar --directory / --extract --no-same-owner --file "$setup/early.tar"
	stale_initramfs=yes
}

# hook NAME: it gets none of the builder's environment.
hook() {
	echo "Running the hook $1"
	(
		cd "$setup/hooks/$1"
		${ISOLATE:-} env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C.UTF-8 \
			SOURCE_DATE_EPOCH="${SOURCE_DATE_EPOCH:-$(date +%s)}" KERNEL_VERSION="$(newest_kernel)" "../$1.sh" </dev/null
	) || fail "the hook $1 failed with code $?"
	stale_initramfs=yes
}

newest_kernel() { linux-version list | linux-version sort --reverse | head -n 1; }

compile_modules() {
	dkms autoinstall -k "$kernel" || { tail -n 12 /var/lib/dkms/*/*/build/make.log; fail "DKMS cannot compile for Linux $kernel"; }
	for module in /var/lib/dkms/*/*/source; do
		[ -e "$module" ] || continue
		name=$(echo "$module" | cut -d / -f 5)
		dkms status -m "$name" -k "$kernel" | grep -q ': installed' ||
			{ dkms install -k "$kernel" "$name/$(echo "$module" | cut -d / -f 6)" || fail "DKMS cannot compile $name for Linux $kernel"; }
	done
}

# sign FILE: the options of xz are those that the kernel can unpack.
sign() {
	plain=${1%.ko*}.ko
	case $1 in *.xz) xz --decompress "$1" ;; *.zst) zstd --decompress --quiet --rm "$1" ;; esac
	"/lib/modules/$kernel/build/scripts/sign-file" sha256 "$setup/signing.key" "$setup/signing.crt" "$plain"
	case $1 in *.xz) xz --check=crc32 --lzma2=dict=1MiB --threads=1 "$plain" ;; *.zst) zstd --quiet --rm "$plain" ;; esac
}

# DKMS keeps a second copy of each module, and compares the two.
sign_modules() {
	find "/lib/modules/$kernel/updates" /var/lib/dkms/*/*/"$kernel" -type f -name '*.ko*' >"$setup/modules" 2>/dev/null ||
		fail "kernel.signingKey has no module to sign; add a DKMS package, or remove the key"
	while read -r module; do sign "$module"; done <"$setup/modules"
	stale_initramfs=yes
}

finish() {
	kernel=$(newest_kernel)
	# A lock of nodekiln 0.1.0 may have a DKMS package and no headers.
	if command -v dkms >/dev/null && [ -d "/lib/modules/$kernel/build" ]; then compile_modules; fi
	if [ -f "$setup/signing.crt" ]; then sign_modules; fi
	if [ -n "$stale_initramfs" ]; then
		echo 'Making the initramfs again'
		update-initramfs -u -k all
	fi
}

