# Makes the ids and keys that packages would have made when they were installed. It replaces none that is there.
# shellcheck shell=sh
set -u
failed=0

# put FILE MODE TEXT: a power cut leaves the whole file, or none.
put() {
	(umask 077 && echo "$3" >"$1.new") && chmod "$2" "$1.new" && sync "$1.new" && mv "$1.new" "$1" || failed=1
}

if grep -qsx GenerateName=yes /etc/iscsi/initiatorname.iscsi && command -v iscsi-iname >/dev/null; then
	put /etc/iscsi/initiatorname.iscsi 600 "InitiatorName=iqn.1993-08.org.debian:01:$(tr -d - </proc/sys/kernel/random/uuid)"
fi

if [ -d /etc/nvme ] && command -v nvme >/dev/null; then
	# Not from DMI, as `nvme gen-hostnqn` would: some machines share that UUID.
	[ -s /etc/nvme/hostid ] || put /etc/nvme/hostid 644 "$(cat /proc/sys/kernel/random/uuid)"
	[ -s /etc/nvme/hostnqn ] || put /etc/nvme/hostnqn 644 "nqn.2014-08.org.nvmexpress:uuid:$(cat /etc/nvme/hostid)"
fi

# Not with zgenhostid, whose older versions draw on the time and the process id.
if command -v zgenhostid >/dev/null && [ ! -s /etc/hostid ]; then
	head -c 4 /dev/urandom >/etc/hostid && sync /etc/hostid || failed=1
fi

if command -v make-ssl-cert >/dev/null && [ ! -s /etc/ssl/private/ssl-cert-snakeoil.key ]; then
	make-ssl-cert generate-default-snakeoil --force-overwrite || failed=1
fi

# An older DKMS makes its key when it next builds a module.
if [ ! -s /var/lib/dkms/mok.key ] && grep -qsx ID=debian /etc/os-release && grep -qs generate_mok /usr/sbin/dkms; then
	dkms generate_mok || failed=1
fi

exit "$failed"
