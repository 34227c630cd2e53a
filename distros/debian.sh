#!/bin/sh
# Turns freshly installed Debian packages into a system that boots. Runs inside that root.
set -eu

cat >/etc/fstab <<END
UUID=$ROOT_UUID / ext4 defaults,errors=remount-ro 0 1
UUID=$ESP_UUID /boot/efi vfat umask=0077 0 2
END

# GRUB's own generator needs a block device, so the first menu is written here.
# A kernel update replaces it, with the same arguments.
arguments='console=tty0 console=ttyS0,115200'
mkdir -p /etc/default/grub.d /boot/grub /boot/efi/EFI/BOOT /boot/efi/EFI/debian
cat >/etc/default/grub.d/50-nodekiln.cfg <<END
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_CMDLINE_LINUX="\$GRUB_CMDLINE_LINUX $arguments"
END
kernel=$(linux-version list | linux-version sort --reverse | head -n 1)
cat >/boot/grub/grub.cfg <<END
set timeout=0
menuentry 'Debian, Linux $kernel' {
	linux /boot/vmlinuz-$kernel root=UUID=$ROOT_UUID ro $arguments quiet
	initrd /boot/initrd.img-$kernel
}
END

# Firmware finds shim on the removable path. The signed GRUB reads EFI/debian.
cp /usr/lib/shim/shimx64.efi.signed /boot/efi/EFI/BOOT/BOOTX64.EFI
cp /usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed /boot/efi/EFI/BOOT/grubx64.efi
cat >/boot/efi/EFI/debian/grub.cfg <<END
search.fs_uuid $ROOT_UUID root
set prefix=(\$root)/boot/grub
configfile \$prefix/grub.cfg
END
echo 'grub-efi-amd64 grub2/force_efi_extra_removable boolean true' | debconf-set-selections

rm -f /etc/apt/sources.list
cat >/etc/apt/sources.list.d/debian.sources <<END
Types: deb
URIs: $MIRROR
Suites: $SUITE $SUITE-updates
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg

Types: deb
URIs: $SECURITY_MIRROR
Suites: $SUITE-security
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
END

# With only local datasources, cloud-init never asks a metadata address.
cat >/etc/cloud/cloud.cfg.d/95-nodekiln.cfg <<END
datasource_list: [NoCloud, ConfigDrive, None]
apt: {preserve_sources_list: true}
locale: false
ssh_genkeytypes: [ed25519, ecdsa]
END

cat >/etc/hosts <<END
127.0.0.1 localhost
::1 localhost ip6-localhost ip6-loopback
END
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
systemctl --quiet enable systemd-networkd.service
systemctl --quiet disable apt-daily.timer apt-daily-upgrade.timer

# Nothing that names one machine may be shared by all.
rm -f /etc/hostname /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /var/lib/systemd/random-seed \
	/etc/.resolv.conf.systemd-resolved.bak /var/cache/debconf/*-old /var/lib/dpkg/*-old
: >/etc/machine-id
