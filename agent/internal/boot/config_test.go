package boot_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

func TestAnEditOfTheConfigRestartsOnlyWhatReadsIt(t *testing.T) {
	for want, edit := range map[string]func(*api.NodeConfig){
		"":                        func(c *api.NodeConfig) { c.Labels = map[string]string{"team": "a"} },
		"restart kubelet.service": func(c *api.NodeConfig) { c.Kubelet = api.KubeletSettings{"maxPods": []byte("70")} },
		"isolate nodekiln-rehearsal.service\nrestart containerd.service": func(c *api.NodeConfig) {
			c.Containerd.Config = "[debug]\nlevel = 'warn'"
		},
	} {
		n := booted.New(t)
		edit(n.Config)
		n.WriteConfig()
		_, err := booted.Up(t, n)
		if calls := n.TakeCalls(); err != nil || calls != want {
			t.Errorf("want %q, got %q: %v", want, calls, err)
		}
	}
}

func TestAConfigForAnotherNodeIsRefusedAndChangesNothing(t *testing.T) {
	for want, edit := range map[string]func(*api.NodeConfig){
		"joined as web-1, not other": func(c *api.NodeConfig) { c.Name = "other" },
		`not "db"`:                   func(c *api.NodeConfig) { c.Pool = "db" },
		"with another CA":            func(c *api.NodeConfig) { c.Cluster.CAHash = "sha256:" + fetch.Sum(nil) },
		"`adopted` must be false": func(c *api.NodeConfig) {
			c.Adopted, c.Cloud, c.Cluster = true, api.CloudNone, api.Cluster{Server: c.Cluster.Server}
		},
	} {
		n := booted.New(t)
		edit(n.Config)
		n.WriteConfig()
		changes, err := booted.Up(t, n)
		if exit.Code(err) != exit.BadInput || !strings.Contains(err.Error(), want) || changes != "reported to KilnNode web-1" {
			t.Errorf("want %q, got %v, after:\n%s", want, err, changes)
		}
	}
}

func TestABadEditLeavesTheLastGoodConfigRunningAcrossAReboot(t *testing.T) {
	for edit, want := range map[string]string{
		"kubelet: {maxPod: 7}": "maxPod",
		"{":                    "node.yaml",
		"kubelet: {featureGates: {" + fakenode.RemovedGate + ": true}}": "unrecognized feature gate",
	} {
		n := booted.New(t)
		good := n.Read(fakenode.KubeletConfig)
		n.Write(spec.NodeConfigPath, n.Read(spec.NodeConfigPath)+edit)
		for range 2 {
			_, err := booted.Up(t, n)
			fakenode.Contains(t, fmt.Sprint(err), "keeps its last good config", want)
			fakenode.Contains(t, n.Cluster.Record.Status.Config.Unapplied, want)
			if n.Running("kubelet.service") == "" || n.Read(fakenode.KubeletConfig) != good {
				t.Fatalf("after %s, the kubelet is %q with:\n%s", edit, n.Running("kubelet.service"), n.Read(fakenode.KubeletConfig))
			}
			n.Reboot()
		}
		n.WriteConfig()
		_, err := booted.Up(t, n)
		if unapplied := n.Cluster.Record.Status.Config.Unapplied; err != nil || unapplied != "" {
			t.Errorf("with the file mended: %v, and %q", err, unapplied)
		}
	}
}

func TestAKillAtAnyStepOfAnEditEndsWithAllOfIt(t *testing.T) {
	for calls, killed := 0, true; killed; calls++ {
		t.Run(fmt.Sprint("after ", calls, " calls"), func(t *testing.T) {
			n := booted.New(t)
			pod := n.AddPod("app")
			n.Config.Kubelet, n.Config.Containerd.Config = api.KubeletSettings{"maxPods": []byte("70")}, "debug.level = 'warn'"
			n.WriteConfig()
			killed = n.RunKilled(calls, func(m *machine.Machine) { _ = boot.Up(context.Background(), m, n.ConfigPath()) })
			_, err := booted.Up(t, n)
			n.Must(err)
			isUp(t, n)
			fakenode.Contains(t, n.Read(fakenode.KubeletConfig)+n.Read(store.Current+"/containerd.toml"), "maxPods: 70", "warn")
			if !pod.Runs() {
				t.Errorf("the pod came to harm:\n%s", n.TakeCalls())
			}
		})
	}
}

func TestAManagersStateFromAnEarlierBootDoesNotStopTheKubelet(t *testing.T) {
	n := booted.New(t)
	n.Write(fakenode.CPUManagerState, "of other CPUs")
	n.Reboot()
	_, err := booted.Up(t, n)
	n.Must(err)
	fakenode.Contains(t, n.Running("kubelet.service"), "kubelet")
}

func TestTheLimitsOfABusyNodeAreRaisedAndNeverLowered(t *testing.T) {
	const instances, watches = "/proc/sys/fs/inotify/max_user_instances", "/proc/sys/fs/inotify/max_user_watches"
	n := booted.New(t)
	fakenode.Contains(t, n.Read(instances)+n.Read(watches), "8192", "1048576")
	n = booted.New(t, func(n *fakenode.Node) { n.Write("/etc/sysctl.d/50-mine.conf", "fs.inotify.max_user_instances = 128") })
	fakenode.Contains(t, n.Read(instances), "128")
}

func TestASetHoldsNoToken(t *testing.T) {
	for name, text := range booted.New(t).Current().Config {
		if strings.Contains(text, fakenode.Token[7:]) {
			t.Errorf("%s holds it", name)
		}
	}
}
