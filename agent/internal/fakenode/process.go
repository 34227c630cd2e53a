package fakenode

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// process is one run of the agent. Every call of its parts passes through enter.
type process struct {
	*Node

	// callsLeft is negative for a process that is never killed.
	callsLeft int
	killed    chan struct{}
}

// Machine returns what a newly started agent is handed.
func (n *Node) Machine() *machine.Machine { return (&process{Node: n, callsLeft: -1}).machine() }

func (p *process) machine() *machine.Machine {
	return &machine.Machine{Root: p.Root, Parts: machine.Parts{
		Systemd: manager{p}, Runtime: runtimeDialer{p}, Cluster: clusterDialer{p}, Network: p.Network, Programs: programs{p},
		Clock: p.Clock,
	}}
}

// RunKilled runs an agent, and kills it as it makes one call more than that to systemd, containerd, a program or the cluster.
// It reports whether the agent was killed before it had finished. As after SIGKILL, none of its deferred code runs.
func (n *Node) RunKilled(calls int, agent func(*machine.Machine)) bool {
	p, finished := &process{Node: n, callsLeft: calls, killed: make(chan struct{})}, make(chan struct{})
	go func() {
		agent(p.machine())
		close(finished)
	}()
	select {
	case <-finished:
		return false
	case <-p.killed:
	}
	// The kernel would free the locks of a process that has ended.
	locks, _ := filepath.Glob(n.Path("/run/nodekiln*.lock")) // the pattern is constant
	for _, lock := range locks {
		n.Must(os.Remove(lock))
	}
	return true
}

// enter locks the node for one call. In a killed process it never returns.
func (p *process) enter() (leave func()) {
	p.mutex.Lock()
	if p.callsLeft != 0 {
		p.callsLeft--
		return p.mutex.Unlock
	}
	select {
	case <-p.killed:
	default:
		close(p.killed)
	}
	p.mutex.Unlock()
	select {}
}

func (n *Node) record(words ...string) { n.Calls = append(n.Calls, strings.Join(words, " ")) }
