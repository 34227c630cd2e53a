//go:build lab

package upgrade

import (
	"fmt"
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/version"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const runningAgent = "sha256sum </proc/$(systemctl show --value -p MainPID nodekiln-agent)/exe"

func builtAgent() lab.Part {
	return lab.Part{Name: api.Agent, Version: version.Version, File: lab.Programs() + "/nodekiln-agent"}
}

// badAgent is the image's, but for its daemon.
func badAgent(t *testing.T, run string) lab.Part {
	script := fmt.Sprintf("#!/bin/sh\nreal=/opt/nodekiln/baked/nodekiln-agent\n"+
		"[ -e $real ] || real=/opt/nodekiln/current/nodekiln-agent\n[ $1 = run ] || exec $real \"$@\"\n%s\n", run)
	return lab.Part{Name: api.Agent, Version: version.Version, File: lab.WriteFile(t, lab.Dir(t, "agent")+"/agent", script)}
}

func TestAgentUpdate(t *testing.T) {
	c := lab.NewCluster(t)
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	f := fleet{lab.NewFleet(t, c, lab.Patched)}
	const rest = "systemctl show -p MainPID containerd kubelet; " + lab.Tasks
	before := f.Each(t, rest)
	all := func(t *testing.T, agent lab.Part) {
		t.Helper()
		for _, node := range f.Nodes {
			lab.AwaitOutput(t, node, runningAgent, agent.Digest(t))
			lab.Contains(t, node.Sh("nodekiln-agent up; nodekiln-agent status; cat /var/lib/nodekiln/journal.json").Out(t),
				"nothing to change", "Active", `"version": 1`, `"pool": "web"`)
		}
	}
	// The journal of a later release is one that this release cannot read.
	const spoil = `for file in journal update; do echo '{"version": 2}' >/var/lib/nodekiln/$file.json; done; `
	good := builtAgent().Altered(t, "echo later >>$0")

	_ = t.Run("one that fails a dry run of the boot steps is refused", func(t *testing.T) {
		f.SetRules(t, `{"allowDowngrade": true}`)
		f.Start(t, lab.Part{
			Name: api.Agent, Version: "0.0.1",
			File: lab.WriteFile(t, lab.Dir(t, "agent")+"/agent", "#!/bin/sh\n[ $1 = version ] || exit 2\necho 0.0.1\n"),
		})
		f.Halts(t, "fails a dry run")
		f.SetRules(t, `{"allowDowngrade": null}`)
	}) && t.Run("one that spoils the journal and crashes gives way to the old", func(t *testing.T) {
		f.Began()
		f.Start(t, badAgent(t, spoil+"exit 2"))
		f.Halts(t, "RolledBack", "the new agent did not come up healthy")
		if began := f.Began(); len(began) != 1 {
			t.Errorf("it was tried on %v", began)
		}
		all(t, builtAgent())
	}) && t.Run("so does one that says it is ready first", func(t *testing.T) {
		f.Start(t, badAgent(t, "(sleep 12; kill -SEGV $$) & exec $real run"))
		f.Halts(t, "RolledBack", "did not come up healthy")
		all(t, builtAgent())
	}) && t.Run("a good one reaches every node, canary first", func(t *testing.T) {
		f.Close()
		f.SetRules(t, `{"maxUnavailable": 2}`)
		f.Start(t, good)
		lab.Contains(t, f.Wait().Stderr, "Canary", "Complete")
		all(t, good)
		f.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
		if after := f.Each(t, rest); after != before {
			t.Errorf("the nodes went from\n%s\nto\n%s", before, after)
		}
	}) && t.Run("a power cut in a trial boots the old one", func(t *testing.T) {
		f.Start(t, badAgent(t, spoil+"test -e /root/tried && exit 2; touch /root/tried; sync; exec sleep infinity"))
		var node *lab.Container
		lab.Eventually(t, "a trial", func() (err error) {
			for _, node = range f.Nodes {
				if _, err = os.Stat(node.Path("/root/tried")); err == nil {
					break
				}
			}
			return err
		})
		node.PowerCycle(t)
		f.Halts(t, "RolledBack")
		lab.AwaitUp(t, node)
		all(t, good)
	}) && t.Run("without the pin, the image's returns", func(t *testing.T) {
		f.SetRules(t, `{"maxUnavailable": 3, "canary": 0}`)
		f.Kubectl("patch", "kilnpool", "web", "--type", "merge", "-p", `{"spec": {"components": null}}`).Out(t)
		f.Wait().Out(t)
		all(t, builtAgent())
	})
}
