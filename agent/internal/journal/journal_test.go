package journal

import (
	"errors"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/machine"
	"github.com/nodekiln/nodekiln/internal/exit"
)

// version1 is a journal as released. Every later agent must read it whole.
const version1 = `{"version": 1, "member": {"name": "a", "pool": "web", "trust": "t", "dns": {"clusterDNS": ["10.96.0.10"], "clusterDomain": "d"}},
	"units": {"kubelet.service": "k"}, "cni": "c", "labels": ["team"], "boot": "first", "steps": {"join": {"state": "done", "since": "2026-01-01T00:00:00Z"}}}`

func open(t *testing.T, text, boot string) (*Journal, error) {
	t.Helper()
	m := &machine.Machine{Root: t.TempDir()}
	if err := errors.Join(m.WriteFile(file, []byte(text), 0o600), m.WriteFile("/proc/sys/kernel/random/boot_id", []byte(boot+"\n"), 0o444)); err != nil {
		t.Fatal(err)
	}
	return Open(m)
}

func TestARebootForgetsOnlyTheSteps(t *testing.T) {
	for boot, state := range map[string]State{"first": Done, "second": ""} {
		j, err := open(t, version1, boot)
		if err != nil {
			t.Fatal(err)
		}
		m := j.Member
		if j.Steps["join"].State != state || m.Name+m.Pool+m.Trust+m.DNS.Servers[0]+m.DNS.Domain+j.Units["kubelet.service"]+j.CNI+j.Labels[0] != "awebt10.96.0.10dkcteam" {
			t.Errorf("%s boot: got %+v", boot, j)
		}
	}
}

func TestUnreadableJournalIsTerminal(t *testing.T) {
	for _, text := range []string{`{"version": 2}`, version1[:40]} {
		if _, err := open(t, text, "first"); exit.Code(err) != exit.BadInput {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
