package journal

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/retry"
)

// version1 is a journal as released. Every later agent must read it whole.
const version1 = `{"version": 1, "member": {"name": "a", "pool": "web", "trust": "t", "dns": {"clusterDNS": ["10.96.0.10"],
	"clusterDomain": "d"}},
	"units": {"kubelet.service": "k"}, "cni": "c", "labels": ["team"], "boot": "first", "steps": {"join": {"state": "done",
	"since": "2026-01-01T00:00:00Z"}}}`

func open(t *testing.T, text, boot string) (*Journal, error) {
	t.Helper()
	m := &machine.Machine{Root: t.TempDir(), Parts: machine.Parts{Clock: retry.RealClock}}
	if err := errors.Join(m.WriteFile(file, []byte(text), 0o600),
		m.WriteFile("/proc/sys/kernel/random/boot_id", []byte(boot+"\n"), 0o444)); err != nil {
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
		if j.Steps["join"].State != state ||
			m.Name+m.Pool+m.Trust+m.DNS.Servers[0]+m.DNS.Domain+j.Units["kubelet.service"]+j.CNI+j.Labels[0] != "awebt10.96.0.10dkcteam" {
			t.Errorf("%s boot: got %+v", boot, j)
		}
	}
}

func TestOnlyALaterVersionIsTerminal(t *testing.T) {
	if _, err := open(t, `{"version": 2, "units": 7}`, "first"); exit.Code(err) != exit.BadInput {
		t.Errorf("got %v", err)
	}
	for _, text := range []string{"", "\x00\x00", "null", "[]", version1[:40], `{"version": 1, "cni": "half", "units": 7}`} {
		if j, err := open(t, text, "first"); err != nil || !j.Damaged || j.CNI != "" {
			t.Errorf("%q: got %+v, %v", text, j, err)
		}
	}
}

func TestAStepKeepsItsTimeAndTheErrorBeforeItsSuccess(t *testing.T) {
	j, err := open(t, version1, "second")
	if err := errors.Join(err, j.Record("join", errors.New("late"), time.Second), j.Record("join", nil, 2*time.Second),
		j.Record("join", nil, time.Hour)); err != nil {
		t.Fatal(err)
	}
	if step := j.Steps["join"]; step.State != Done || step.Error != "" || step.LastError != "late" || step.Seconds != 2 {
		t.Errorf("got %+v", step)
	}
}

func TestRepairsAreAllCountedAndFitAKilnNode(t *testing.T) {
	m := &machine.Machine{Root: t.TempDir(), Parts: machine.Parts{Clock: retry.RealClock}}
	if err := errors.Join(AddRepairs(m, strings.Fields("a b c d e f g h i")),
		AddRepairs(m, []string{strings.Repeat("é", 999)})); err != nil {
		t.Fatal(err)
	}
	got, err := ReadRepairs(m)
	if err != nil || got.Count != 10 || len(got.Latest) != 8 || got.Latest[0].What != "c" ||
		got.Latest[7].What != strings.Repeat("é", 256) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAKeptCopyStandsInOnlyForWhatATrialLeftUnreadable(t *testing.T) {
	for left, pool := range map[string]string{`{"version": 2}`: "web", "{": "web", `{"version": 1, "member": {"pool": "later"}}`: "later"} {
		j, err := open(t, version1, "first")
		if err = errors.Join(err, SaveCopies(j.machine), j.machine.WriteFile(file, []byte(left), 0o600)); err != nil {
			t.Fatal(err)
		}
		// Before the trial is settled, as after a power cut, and afterwards.
		for range 2 {
			again, err := Open(j.machine)
			if err != nil || again.Member.Pool != pool {
				t.Fatalf("after %s it reads %+v, %v", left, again, err)
			}
			if err := RestoreCopies(j.machine); err != nil {
				t.Fatal(err)
			}
		}
		if kept, _ := j.machine.ReadFile(file + keptSuffix); kept != nil {
			t.Errorf("the copy is left after %s", left)
		}
	}
}
