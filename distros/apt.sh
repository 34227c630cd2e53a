# Turns freshly installed packages into a system that boots. Runs inside that root,
# after a line that sets the lower-case variables.
# shellcheck shell=sh disable=SC2154
set -eu
arguments="$arguments${more_arguments:+ $more_arguments}"

# The packages were installed with no initramfs, and no link to one. A kernel that comes later makes its own.
unset INITRD
for kernel in $(linux-version list | linux-version sort); do
	update-initramfs -c -k "$kernel"
	linux-update-symlinks install "$kernel" "/boot/vmlinuz-$kernel"
done

# With nofail, the boot does not wait for the EFI system partition.
cat >/etc/fstab <<END
UUID=$ROOT_UUID / ext4 defaults,errors=remount-ro 0 1
UUID=$ESP_UUID /boot/efi vfat umask=0077,nofail 0 2
END

# The signed GRUB reads the folder that is named after its distro.
vendor=$(. /etc/os-release && echo "$ID")
mkdir -p /etc/default/grub.d /boot/grub /boot/efi/EFI/BOOT "/boot/efi/EFI/$vendor"

# GRUB's own generator needs a block device, so the first menu is written here.
# A kernel update replaces it, with the same arguments.
cat >/etc/default/grub.d/50-nodekiln.cfg <<END
GRUB_TIMEOUT=0
GRUB_RECORDFAIL_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_CMDLINE_LINUX="\$GRUB_CMDLINE_LINUX $arguments"
END
kernel=$(linux-version list | linux-version sort --reverse | head -n 1)
cat >/boot/grub/grub.cfg <<END
set timeout=0
menuentry '$distro, Linux $kernel' {
	linux /boot/vmlinuz-$kernel root=UUID=$ROOT_UUID ro $arguments quiet
	initrd /boot/initrd.img-$kernel
}
END

# Firmware finds shim on the removable path.
# Ubuntu has the plain name as a link to one of the others, which not every release of its package makes.
for suffix in signed signed.latest dualsigned; do
	shim=/usr/lib/shim/shim$uefi.efi.$suffix
	[ ! -f "$shim" ] || break
done
cp "$shim" "/boot/efi/EFI/BOOT/BOOT$(echo "$uefi" | tr '[:lower:]' '[:upper:]').EFI"
cp "/usr/lib/grub/$target-signed/grub$uefi.efi.signed" "/boot/efi/EFI/BOOT/grub$uefi.efi"
cat >"/boot/efi/EFI/$vendor/grub.cfg" <<END
search.fs_uuid $ROOT_UUID root
set prefix=(\$root)/boot/grub
configfile \$prefix/grub.cfg
END
echo "$grub grub2/force_efi_extra_removable boolean true" | debconf-set-selections

rm -f /etc/apt/sources.list
cat >"/etc/apt/sources.list.d/$distro.sources" <<END
Types: deb
URIs: $MIRROR
Suites: $SUITE $SUITE-updates
Components: $components
Signed-By: ${SIGNED_BY:-$keyring}

Types: deb
URIs: $SECURITY_MIRROR
Suites: $SUITE-security
Components: $components
Signed-By: ${SIGNED_BY:-$keyring}
END

cat >/etc/cloud/cloud.cfg.d/95-nodekiln.cfg <<END
apt: {preserve_sources_list: true}
locale: false
ssh_genkeytypes: [ed25519, ecdsa]
# Otherwise a package that brings ifupdown would take the network from networkd.
system_info: {network: {renderers: [netplan]}}
END

cat >/etc/hosts <<END
127.0.0.1 localhost
::1 localhost ip6-localhost ip6-loopback
END
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
systemctl --quiet enable systemd-networkd.service systemd-resolved.service
systemctl --quiet disable apt-daily.timer apt-daily-upgrade.timer

# Off the boot path: a catalog that dpkg has built, a clean-up for LVM, and sshd on sockets that nobody asked for.
mkdir -p /etc/systemd/system-generators
for unit in system/systemd-journal-catalog-update.service system/e2scrub_reap.service system-generators/systemd-ssh-generator; do
	ln -sf /dev/null "/etc/systemd/$unit"
done
# Debian's first boot would compile some ninety profiles that confine nothing. On Ubuntu they grant user namespaces.
if [ "$distro" = debian ]; then
	dpkg -L apparmor | grep '^/etc/apparmor.d/[^/]*$' | xargs grep -lsE '^profile .*flags=\(.*(unconfined|complain)' | while read -r profile; do
		ln -sf "$profile" /etc/apparmor.d/disable/
	done
fi
# Python's handler for running bytecode by name is all that systemd-binfmt would start for.
echo 'path-exclude=/usr/lib/binfmt.d/python3*' >/etc/dpkg/dpkg.cfg.d/nodekiln
rm -f /usr/lib/binfmt.d/python3*

harden
[ ! -d "$setup" ] || sh "$setup/setup.sh"

# SOURCE_DATE_EPOCH gave Python bytecode for which each import hashes the source. This makes it the usual kind, which goes by the time.
find /usr/lib/python3* -name '*.pyc' | python3 -B -c '
import importlib.util, os, struct, sys
for name in sys.stdin.read().splitlines():
    try:
        source = importlib.util.source_from_cache(name)
        with open(source, "rb") as file:
            checked = importlib.util.MAGIC_NUMBER + struct.pack("<I", 3) + importlib.util.source_hash(file.read())
    except (OSError, ValueError):
        continue
    with open(name, "r+b") as file:
        if file.read(16) == checked:
            found = os.stat(source)
            file.seek(4)
            file.write(struct.pack("<III", 0, min(int(found.st_mtime), int(os.environ["SOURCE_DATE_EPOCH"])), found.st_size))
'

# From here on DKMS signs what it builds, with the node's own key. Its logs hold the time of the build.
rm /etc/dkms/framework.conf.d/zz-nodekiln-build.conf
[ -f /etc/dkms/framework.conf ] || rm -r /etc/dkms/framework.conf.d
rmdir --ignore-fail-on-non-empty /etc/dkms
[ ! -d /var/lib/dkms ] || find /var/lib/dkms -name make.log -delete

# Nothing that names one machine may be shared by all.
rm -f /etc/hostname /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /var/lib/systemd/random-seed \
	/etc/.resolv.conf.systemd-resolved.bak /var/cache/debconf/*-old /var/lib/dpkg/*-old
: >/etc/machine-id
