package lab

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// cutOff runs as the fault shows, so the rollback has no API server.
const cutOff = `nft "add table ip cut; add chain ip cut out { type filter hook output priority 0; }; add rule ip cut out ip daddr ` +
	Gateway + ` drop"`

// BadContainerd returns a stand-in that says it is 2.3.8. It passes a rehearsal, and as the node's daemon runs the command.
func BadContainerd(t T, command string) Part {
	t.Helper()
	return UnrehearsedContainerd(t, `[ "$3" = --root ] && exec /opt/nodekiln/current/containerd "$@"`+"\n"+cutOff+"\n"+command)
}

// UnrehearsedContainerd is the same, but runs the command in a rehearsal too.
func UnrehearsedContainerd(t T, command string) Part {
	t.Helper()
	program := WriteFile(t, Dir(t, "bad")+"/program", "#!/bin/sh\n[ $1 = --config ] || exec echo 2.3.8\n"+command+"\n")
	part := Patched.Altered(t,
		`mkdir bin; for name in containerd containerd-shim-runc-v2; do install `+program+` bin/$name; done; tar -czf "$0" bin`)
	part.Version = "2.3.8"
	return part
}

// BadRunc returns a stand-in that says it is 1.4.1. It is the previous runc, but for a container with a memory limit.
func BadRunc(t T) Part {
	t.Helper()
	return Part{api.Runc, "1.4.1", WriteFile(t, Dir(t, "bad")+"/runc", `#!/bin/sh
[ $1 = --version ] && exec echo 1.4.1
for word; do
	if [ "$last" = --bundle ] && grep -q '"memory":{"limit"' "$word/config.json"; then `+cutOff+`; exit 1; fi
	last=$word
done
exec /opt/nodekiln/previous/runc "$@"
`)}
}

// AwaitRollback waits for a node that a bad part has cut off to go back by itself, and then mends its network.
func (f *Fleet) AwaitRollback(t T) (node *Container) {
	t.Helper()
	Eventually(t, "a node to roll back", func() error {
		i := slices.IndexFunc(f.Nodes, func(n *Container) bool { return n.Phase() == "RolledBack" })
		if i < 0 {
			return errors.New(f.Rollout("status").Stdout)
		}
		node = f.Nodes[i]
		return nil
	})
	// The table is there only if the bad part ran, and the cluster cannot have heard of the outcome.
	if phase := f.Kubectl("get", "kilnnode", node.Name, "-o", "jsonpath={.status.progress.phase}").Out(t); phase == "RolledBack" {
		t.Fatalf("%s was not cut off", node.Name)
	}
	// The kernel goes on sending for a closed connection. A Node's status from the outage would then arrive in a later test.
	node.Sh("echo 1 >/proc/sys/net/ipv4/tcp_orphan_retries; nft delete table ip cut").Out(t)
	return node
}

// SurvivesBadSet pins a bad part. One node must try it and come back, with no pod disturbed anywhere.
func (f *Fleet) SurvivesBadSet(t *testing.T, bad Part, cause string) {
	t.Helper()
	const state = "readlink /opt/nodekiln/current; " + Daemon + "; " + Tasks
	before := f.Each(t, state)
	f.Began()
	f.Start(t, bad)
	node := f.AwaitRollback(t)
	halted := f.Wait()
	Contains(t, halted.Stdout, "web: Halted", "failed: "+node.Name, "RolledBack", cause)
	if after := f.Each(t, state); halted.Code != exit.Halted || after != before {
		t.Errorf("exit code %d, and the nodes went from\n%s\nto\n%s", halted.Code, before, after)
	}
	// A second node would begin as soon as this slot is free.
	Await(t, f.Cluster, "web", "to free the slot", func(pool *api.KilnPool) bool { return pool.Status.Rollout.Slots == nil })
	f.Undo(t)
	if began := strings.Join(f.Began(), " "); began != node.Name {
		t.Errorf("%s began", began)
	}
	Await(t, f.Cluster, node.Name, "to forget the undone order", func(n *api.KilnNode) bool {
		return n.Status.Progress == nil || n.Status.Progress.Phase != "RolledBack"
	})
}

// KillAgentAtEachStep kills the daemon whenever its journal moves on. stop returns the steps at which it died.
func (n *Container) KillAgentAtEachStep(t T) (stop func() []string) {
	t.Helper()
	n.Sh(`dir=/run/systemd/system/nodekiln-agent.service.d; mkdir -p $dir; printf '[Service]\nRestartSec=200ms' >$dir/lab.conf
		systemctl daemon-reload`).Out(t)
	var (
		steps []string
		group sync.WaitGroup
	)
	done := make(chan struct{})
	group.Go(func() {
		for last := n.Phase(); ; time.Sleep(time.Millisecond) {
			select {
			case <-done:
				return
			default:
			}
			if phase := n.Phase(); phase != last {
				last = phase
				if n.KillAgent() && n.Phase() == phase {
					steps = append(steps, phase)
				}
			}
		}
	})
	return sync.OnceValue(func() []string {
		close(done)
		group.Wait()
		return steps
	})
}

// KillAgent reports whether the node had a daemon to kill. It is quicker than anything run in the node.
func (n *Container) KillAgent() bool {
	files, _ := filepath.Glob("/proc/[0-9]*/cgroup") // the pattern is constant
	for _, file := range files {
		text, _ := os.ReadFile(file) // the process has just ended
		if !strings.Contains(string(text), n.id()+"/system.slice/nodekiln-agent.service") {
			continue
		}
		line, _ := os.ReadFile(filepath.Join(filepath.Dir(file), "cmdline"))
		if pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file))); strings.HasSuffix(string(line), "nodekiln-agent\x00run\x00") {
			return syscall.Kill(pid, syscall.SIGKILL) == nil
		}
	}
	return false
}

// CutOffAtKubeletConfig has the node lose its network as its kubelet starts with a config that holds the word.
func (n *Container) CutOffAtKubeletConfig(t T, word string) {
	t.Helper()
	WriteFile(t, n.Path("/root/cut.sh"), "grep -q "+word+" "+KubeletConfig+" || exit 0\n"+cutOff+"\n")
	n.Sh(`dir=/run/systemd/system/kubelet.service.d; mkdir -p $dir; printf '[Service]\nExecStartPre=/bin/sh /root/cut.sh' >$dir/lab.conf
		systemctl daemon-reload`).Out(t)
}
