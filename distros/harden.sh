# What every level of `hardening` changes in the files of packages. Runs inside the new root, before the Image's hooks.
# shellcheck shell=sh

# define KEY VALUE
define() {
	sed -i "/^$1[[:space:]]/d" /etc/login.defs
	echo "$1 $2" >>/etc/login.defs
}
define PASS_MIN_DAYS 1
for banner in /etc/issue /etc/issue.net; do
	echo 'This is a private system. Access is restricted to authorized users, and may be logged and monitored.' >"$banner"
done
echo 'tmpfs /dev/shm tmpfs nosuid,nodev,noexec 0 0' >>/etc/fstab
# It allows the core dumps that our own file forbids.
rm -f /etc/security/limits.d/10-coredump-debian.conf
