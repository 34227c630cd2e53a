#!/bin/sh
# Installs the packages of ./repo over ./files.tar, runs ./recipe.sh among them, and writes
# ./out/root.ext4 and ./out/esp.vfat. Runs as root of its own namespaces.
# The recipe finds ./setup at $SETUP. A key for it comes on standard input, so that no disk ever holds it.
set -eu
umask 022
hostname localhost

# The tree lives in memory, so files of mapped users never stay behind on the host.
mount -t tmpfs -o mode=755 tmpfs /mnt
mkdir /mnt/work /mnt/tmp
mount --no-canonicalize --bind . /mnt/work
cd /mnt
if [ -d work/setup ]; then
	cp -a work/setup setup
	cat >setup/signing.key
fi

# The table belongs to this user namespace, so the machine's own stays as it is.
if [ -n "${EMULATOR:-}" ]; then
	mkdir binfmt
	mount -t binfmt_misc binfmt_misc binfmt || {
		echo "cannot register $EMULATOR for this build alone; use Linux 6.7 or later, or register it for the machine with flag F"
		exit 1
	}
	cp "$(command -v "$EMULATOR")" emulator
	printf '%s' "$BINFMT:/mnt/emulator:F" >binfmt/register
fi

# INITRD=No leaves the initramfs to the recipe. Otherwise the kernel makes one, and dpkg's triggers make it again.
# shellcheck disable=SC2016 # mmdebstrap expands $1
INITRD=No TMPDIR=/mnt/tmp mmdebstrap --verbose --mode=unshare --variant=essential --format=directory \
	--architectures="$ARCH" --include="$PACKAGES" --skip=check/signed-by,check/qemu \
	--setup-hook='rm -f "$1/etc/hostname" "$1/etc/resolv.conf" && tar -C "$1" -xf /mnt/work/files.tar' \
	--customize-hook='[ ! -d /mnt/setup ] || mv /mnt/setup "$1$SETUP"' \
	--customize-hook='chroot "$1" sh -c "$(cat /mnt/work/recipe.sh)" && rm -rf "${1:?}$SETUP"' \
	'' root 'deb [trusted=yes] copy:///mnt/work/repo ./' </dev/null

echo 'Writing the file systems'
# Only real root can make device nodes, and the kernel mounts its own.
find root/dev -mindepth 1 -delete
# The host's apt gave its folders to the host's user _apt, if it could. The node's apt takes them when it first runs.
chown -hR 0:0 root/var/lib/apt root/var/cache/apt
find root -newermt "@$SOURCE_DATE_EPOCH" -exec touch --no-dereference --date="@$SOURCE_DATE_EPOCH" {} +

esp=work/out/esp.vfat
mkfs.vfat --invariant -C -F 32 -n ESP -i "$(echo "$ESP_UUID" | tr -d -)" "$esp" 131072 >/dev/null
mcopy -s -m -i "$esp" root/boot/efi/* ::
rm -r root/boot/efi/*
touch --date="@$SOURCE_DATE_EPOCH" root/boot/efi

# The size leaves room for a usual node layer, and depends on the base alone.
image=work/out/root.ext4
gib=$(($(du -sm root | cut -f1) / 1024 + 2))
# Features are listed because older GRUB and e2fsck cannot read some of the defaults.
cat >mke2fs.conf <<END
[fs_types]
ext4 = {
base_features = has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum
}
END
MKE2FS_CONFIG=mke2fs.conf mke2fs -q -t ext4 -d root -L root -U "$ROOT_UUID" -b 4096 -I 256 -i 16384 -m 1 -J size=64 \
	-E "hash_seed=$HASH_SEED,nodiscard,lazy_itable_init=0,lazy_journal_init=0" "$image" "${gib}G"

# mke2fs copies access and change times, which touch cannot fix. It numbers inodes without gaps.
used=$(dumpe2fs -h "$image" 2>/dev/null | awk -F: '/^Inode count/ {n = $2} /^Free inodes/ {print n - $2}')
{ echo 2; seq 11 "$used"; } |
	sed "s/.*/sif <&> atime @$SOURCE_DATE_EPOCH\nsif <&> ctime @$SOURCE_DATE_EPOCH/" |
	debugfs -w -f - "$image" >/dev/null
sync "$image" "$esp"
