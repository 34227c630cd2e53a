package doctor

import (
	"context"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/checks"
)

func (d *doctor) metadata() {
	first, err := journal.ReadFirstJoin(d.machine)
	switch access := d.config.MetadataAccess; {
	case err != nil:
		d.addOutcome("metadata", "", err)
	case guard.MetadataBlocked(d.machine):
		d.add("metadata", checks.OK, "only the node and pods on its network reach the cloud's metadata service")
	case access == api.MetadataPods:
		d.add("metadata", checks.OK, "every pod may reach the cloud's metadata service, as metadataAccess says")
	case access == api.MetadataHost || first != nil:
		d.add("metadata", checks.Fault, "the rules that keep pods from the cloud's metadata service are missing; run `nodekiln-agent up`")
	default:
		d.add("metadata", checks.Warning, "on a cloud, every pod can read this node's identity and user data; "+
			"see what `nodekiln preflight` says of metadata, and set `metadataAccess: Host`")
	}
}

// lookups asks the resolver that runs, since distros differ in what it does by default.
func (d *doctor) lookups(ctx context.Context) {
	const resolved = "org.freedesktop.resolve1"
	var on []string
	for _, protocol := range []string{"LLMNR", "MulticastDNS"} {
		// An error is a node with no systemd-resolved, and so with neither protocol.
		value, err := d.machine.Programs.Output(ctx, "busctl", "--auto-start=no", "get-property", resolved, "/org/freedesktop/resolve1",
			resolved+".Manager", protocol)
		if err == nil && !strings.Contains(value, `"no"`) {
			on = append(on, protocol)
		}
	}
	if on == nil {
		d.add("lookups", checks.OK, "LLMNR and mDNS are off")
		return
	}
	d.add("lookups", checks.Warning,
		"a pod can answer this node's look-ups of names; unless you mean that, set "+strings.Join(on, "=no and ")+
			"=no in a file of /etc/systemd/resolved.conf.d, and restart systemd-resolved")
}

func (d *doctor) logins(ctx context.Context) {
	if !d.machine.Programs.Has("sshd") {
		d.add("ssh", checks.OK, "there is no sshd")
		return
	}
	// -G came with OpenSSH 9.3. -T needs the host's keys, and a folder that only a running sshd has.
	settings, err := d.machine.Programs.Output(ctx, "sshd", "-G")
	if err != nil {
		settings, err = d.machine.Programs.Output(ctx, "sshd", "-T")
	}
	switch {
	case err != nil:
		d.add("ssh", checks.Warning, "sshd does not show its settings: "+err.Error()+"; check them with `sshd -T`")
	case strings.Contains(settings, "\npasswordauthentication yes") || strings.Contains(settings, "\nkbdinteractiveauthentication yes"):
		d.add("ssh", checks.Warning,
			"sshd takes passwords, and pods can reach it; unless you mean that, set `PasswordAuthentication no` and "+
				"`KbdInteractiveAuthentication no` in a file of /etc/ssh/sshd_config.d, and restart it")
	default:
		d.add("ssh", checks.OK, "sshd takes keys only")
	}
}
