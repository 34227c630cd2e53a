//go:build lab

package custom

import (
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// userData returns that of a container node, with a script of the user's own.
func userData(t *testing.T, c *lab.Cluster, script string) func(*lab.Container) {
	t.Helper()
	p := lab.Project(lab.Dir(t, "data"))
	return lab.WithUserData(t, lab.UserData(t, p, lab.ContainerConfig(c.Join, ""), "--merge", lab.WriteFile(t, p.Path("own"), script)))
}

const mountsDataDisk = `#!/bin/sh
until [ -e /run/go ]; do sleep 0.2; done
mkdir -p /var/lib/containerd /etc/nodekiln/after-join.d
mount -t tmpfs data /var/lib/containerd
printf '#!/bin/sh\nctr version >>/root/after\n' >/etc/nodekiln/after-join.d/mine
chmod +x /etc/nodekiln/after-join.d/mine
`

func TestCustomScriptsEndBeforeContainerdStarts(t *testing.T) {
	t.Parallel() // it mostly waits
	c, disk := lab.NewCluster(t), lab.Example(t).Disk()
	slow := lab.NewContainer(t, disk, "slow", userData(t, c, mountsDataDisk))
	failing := lab.NewContainer(t, disk, "failing", userData(t, c, "#cloud-config\nruncmd: [exit 3]\n"))
	const said, isIdle = "journalctl -b -u nodekiln-up", "! systemctl is-active containerd"

	lab.AwaitOutput(t, failing, said, "a script of the user data failed", "runcmd")
	failing.PowerCycle(t)
	lab.AwaitOutput(t, failing, said, "so the node stays out of service")
	failing.Sh(isIdle).Out(t)
	failing.Sh("rm /var/lib/nodekiln/failed-script; nodekiln-agent up").Out(t)
	c.RunPod(t, "mended", failing.Name)

	lab.AwaitOutput(t, slow, said, "waiting for /var/lib/cloud/instance/scripts/")
	slow.Sh(isIdle).Out(t)
	slow.Sh("touch /run/go").Out(t)
	c.RunPod(t, "first", slow.Name)
	lab.Contains(t, slow.Sh("stat -f -c %T /var/lib/containerd/io.containerd.metadata.v1.bolt").Out(t), "tmpfs")
	lab.AwaitOutput(t, slow, "test -e /var/lib/nodekiln/after-join-done; grep -c Server /root/after", "1")
	slow.PowerCycle(t)
	lab.AwaitUp(t, slow)
	lab.Contains(t, slow.Sh("echo runs=$(grep -c Server /root/after)").Out(t), "runs=1")
}

// ownShim is containerd's under another name. It stands in for gVisor's, which also runs for as long as its pod does.
func ownShim(t *testing.T, version string) lab.Part {
	t.Helper()
	part := lab.Patched.Altered(t, `tar -xzf "$0"; mv bin/containerd-shim-runc-v2 containerd-shim-own-v2
		echo `+version+` >notes; tar -czf "$0" containerd-shim-own-v2 notes`)
	return lab.Part{Name: api.RuntimeOf("own"), Version: version, File: part.File}
}

func TestCustomRuntimeIsPatchedByItsPool(t *testing.T) {
	t.Parallel() // it mostly waits
	f, token := newFleet(t)
	p := lab.LockedProject(t)
	p.Edit(t, func(image *api.Image) {
		image.Runtimes = map[string]api.Runtime{
			"own":   {Component: api.Component{Version: "1.0.0", URL: ownShim(t, "1.0.0").File}, Type: "io.containerd.own.v2"},
			"other": {Component: api.Component{Version: "1.1.5", URL: "parts/bookworm/runc"}},
		}
	})
	lab.Finish(p.Offline("lock", "image.yaml")).Out(t)
	lab.Finish(p.Offline("build", "image.yaml", "--out", "out")).Out(t)
	node := lab.NewContainer(t, p.Disk(), "web-1")
	node.Configure(t, lab.ContainerConfig(token, "web"))
	runUnder(t, f, "own", "own", node.Name)
	runUnder(t, f, "other", "other", node.Name)
	f.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
	const daemon = "systemctl show -p MainPID containerd"
	before := node.Sh(daemon).Out(t)

	bad := lab.WriteFile(t, lab.Dir(t, "bad")+"/other", "#!/bin/sh\nexit 1\n")
	f.Start(t, lab.Part{Name: api.RuntimeOf("other"), Version: "1.2.0", File: bad})
	f.Halts(t, "under other-runtime")
	f.Undo(t)

	f.Start(t, ownShim(t, "1.0.1"), lab.Part{Name: api.RuntimeOf("other"), Version: "1.1.15", File: lab.NewerRunc.File})
	f.AwaitCondition(t, api.ConditionPatched, "OldShims")
	lab.Contains(t, node.Sh("/opt/nodekiln/current/other-runtime/other --version; "+daemon).Out(t), "1.1.15", before)
	for floor, want := range map[string]int{"own-runtime=1.0.1": exit.Found, "other-runtime=1.1.15": 0, "typo-runtime=1.0": exit.BadInput} {
		if r := f.Nodekiln("fleet", "--below", floor); r.Code != want {
			t.Errorf("--below %s: %+v", floor, r)
		}
	}
	f.Kubectl("delete", "pod", "own").Out(t)
	f.AwaitCondition(t, api.ConditionPatched, "AllCurrent")
	node.PowerCycle(t)
	runUnder(t, f, "own", "again", node.Name)
}
