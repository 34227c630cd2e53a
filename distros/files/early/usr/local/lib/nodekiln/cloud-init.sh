# Runs the stages of cloud-init that nodekiln-early.service has held. It needs no agent, so a broken node still gets its login.
# shellcheck shell=sh
set -u
failed=0

# A pod has one process for its sandbox, and one for each container.
has_container() {
	set -- /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/init.pid
	[ $# -gt 1 ]
}

# The processor and the disk are the first pod's, for 20 seconds at most.
seconds=20
while [ "$seconds" -gt 0 ] && [ -e /run/nodekiln/starts-well ] && ! has_container; do
	sleep 1
	seconds=$((seconds - 1))
done

# start UNIT...: starts those that this release has, in turn.
start() {
	for unit; do
		[ ! -L "/etc/systemd/system/cloud-init.target.wants/$unit" ] || systemctl start "$unit" || failed=1
	done
}

# The network is in use by now, and cloud-init must leave it alone. For EC2, its local stage would run a DHCP client on it.
settings=/run/cloud-init/cloud.cfg
found=$(cat $settings)
echo "$found" | sed 's/Ec2,//' >$settings
echo 'network: {config: disabled}' >>$settings
rm /run/nodekiln/cloud-init-held
start cloud-init-main.service cloud-init-local.service

printf '%s\n' "$found" 'network: {config: disabled}' >$settings
start cloud-init-network.service cloud-init.service
exit "$failed"
