# Removes the ids and keys that packages made for the machine on which they were installed.
# nodekiln-identity.service makes them anew on each node.
# shellcheck shell=sh

rm -f /etc/nvme/hostid /etc/nvme/hostnqn /var/lib/dkms/mok.key /var/lib/dkms/mok.pub /var/lib/shim-signed/mok/MOK.* /var/lib/shim-signed/mok/.rnd \
	/etc/ssl/private/ssl-cert-snakeoil.key /etc/ssl/certs/ssl-cert-snakeoil.pem
if [ -d /etc/ssl/certs ]; then
	find /etc/ssl/certs -lname '*ssl-cert-snakeoil.pem' -delete
fi

# The initramfs may have a copy of the next two.
copied=
if grep -qs '^InitiatorName=' /etc/iscsi/initiatorname.iscsi; then
	echo GenerateName=yes >/etc/iscsi/initiatorname.iscsi
	copied=yes
fi
# A ZFS pool that is already there opens only under the id that last had it.
if [ -f /etc/hostid ] && [ ! -s /etc/zfs/zpool.cache ]; then
	rm /etc/hostid
	copied=yes
fi
if [ -n "$copied" ] && command -v update-initramfs >/dev/null; then update-initramfs -u -k all; fi
