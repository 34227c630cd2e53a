# Removes the ids and keys that packages made for the machine on which they were installed.
# nodekiln-identity.service makes them anew on each node.
# shellcheck shell=sh

rm -f /etc/nvme/hostid /etc/nvme/hostnqn /var/lib/dkms/mok.key /var/lib/dkms/mok.pub /var/lib/shim-signed/mok/MOK.* /var/lib/shim-signed/mok/.rnd \
	/etc/ssl/private/ssl-cert-snakeoil.key /etc/ssl/certs/ssl-cert-snakeoil.pem
if [ -d /etc/ssl/certs ]; then
	find /etc/ssl/certs -lname '*ssl-cert-snakeoil.pem' -delete
fi
if grep -qs '^InitiatorName=' /etc/iscsi/initiatorname.iscsi; then
	echo GenerateName=yes >/etc/iscsi/initiatorname.iscsi
	# The initramfs has a copy.
	if command -v update-initramfs >/dev/null; then update-initramfs -u -k all; fi
fi
