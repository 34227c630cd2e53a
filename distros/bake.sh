# Readies a running Debian or Ubuntu for the node layer. Runs after a line that sets
# the lower-case variables. Its arguments are extra packages. Exit code 2 is a refusal.
# shellcheck shell=sh disable=SC2154
set -eu
export DEBIAN_FRONTEND=noninteractive

if [ -n "$argument" ]; then
	kernel=$(linux-version list | linux-version sort --reverse | head -n 1)
	if linux-version compare "$kernel" lt 5.8; then
		echo "kernel $kernel is too old for a kubelet on cgroup v2; start from an image with 5.15, or install linux-image-virtual-hwe-20.04 first"
		exit 2
	fi
fi

# Timers first, so that nothing takes the lock once it is free.
systemctl stop apt-daily.timer apt-daily-upgrade.timer

missing=
for package in $needed "$@"; do
	# No DKMS package depends on the kernel's headers.
	case $package- in *-dkms[-=]*) needed="$needed linux-headers-$(linux-version list | linux-version sort --reverse | head -n 1)" ;; esac
done
for package in $needed "$@"; do
	[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
done

# apt waits only for one of its locks. Its message names the holder of any.
deadline=$(($(date +%s) + ${NODEKILN_APT_WAIT:-300}))
patiently() {
	until said=$("$@" 2>&1); do
		case $said in *'Could not get lock'*) ;; *) deadline=0 ;; esac
		if [ "$(date +%s)" -ge "$deadline" ]; then
			echo "$said"
			exit 1
		fi
		echo "$said" | grep -m 1 'Could not get lock'
		sleep 2
	done
}
if [ -n "$missing" ]; then
	patiently apt-get update -q
	echo "installing$missing"
	# shellcheck disable=SC2086 # a list of names
	patiently apt-get install -q -y --no-install-recommends -o APT::Cmd::Pattern-Only=true -o Dpkg::Options::=--force-confold $missing
fi
# An upgrade that is under way must end before the disk is captured.
patiently apt-get check -q
patiently apt-get clean

argument="$argument${MORE_ARGUMENTS:+ $MORE_ARGUMENTS}"
if [ -n "$argument" ]; then
	mkdir -p /etc/default/grub.d
	echo "GRUB_CMDLINE_LINUX=\"\$GRUB_CMDLINE_LINUX $argument\"" >/etc/default/grub.d/99-nodekiln.cfg
	update-grub
fi
