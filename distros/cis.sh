# What `hardening: cis` changes in the files of packages. Runs after harden.sh.
# shellcheck shell=sh

define UMASK 027
define HOME_MODE 0700
for file in /etc/profile /etc/bash.bashrc; do
	echo 'umask 027' >>"$file"
done
chmod 600 /etc/ssh/sshd_config /boot/grub/grub.cfg
for dir in /etc/cron.d /etc/cron.hourly /etc/cron.daily /etc/cron.weekly /etc/cron.monthly; do
	[ ! -d "$dir" ] || chmod 700 "$dir"
done
