package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/retry"
	"github.com/nodekiln/nodekiln/units/filetree"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyADifferenceIsAChangeAndADryRunMakesNone(t *testing.T) {
	m := &Machine{Root: t.TempDir()}
	for range 2 {
		must(t, m.Put(filetree.File("/a/file", "one")), m.Put(filetree.Link("/a/link", "file")), m.Remove("/missing"))
	}
	dry := m.Dry()
	must(t, dry.WriteFile("/a/file", []byte("two"), 0o644), dry.WriteFile("/a/file", []byte("two"), 0o644), dry.RemoveAll("/a"))
	pretended, _ := dry.ReadFile("/a/file")
	kept, _ := m.ReadFile("/a/link")
	if got := fmt.Sprint(m.Flush(), dry.Flush()); got != "[wrote /a/file wrote /a/link] [wrote /a/file removed /a]" ||
		string(kept)+string(pretended) != "onetwo" {
		t.Errorf("got %s, %q and %q", got, kept, pretended)
	}
}

func TestASysctlIsSetUnderTheRootAndGetsItsFirstValueBack(t *testing.T) {
	const key = "net/ipv6/conf/eth0.5/accept_ra"
	m := &Machine{Root: t.TempDir()}
	must(t, m.WriteFile("/proc/sys/"+key, []byte("1\n"), 0o644), m.Sysctl(key, "0"), m.Sysctl(key, "2"))
	set, _ := m.ReadFile("/proc/sys/" + key)
	must(t, m.RestoreSysctls())
	restored, _ := m.ReadFile("/proc/sys/" + key)
	if string(set)+string(restored) != "21" || !m.ChangedSysctl(key) || !errors.Is(m.Sysctl("net/ipv4/ip_forward", "1"), fs.ErrNotExist) {
		t.Errorf("it was %q, and then %q", set, restored)
	}
}

func TestOneAgentAtATimeHasTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Machine{Root: t.TempDir(), Parts: Parts{Clock: retry.RealClock}}
		must(t, os.Mkdir(m.Path("/run"), 0o755))
		unlock, err := m.Lock()
		must(t, err)
		if _, err := m.AwaitLock(t.Context()); !errors.Is(err, ErrBusy) {
			t.Errorf("got %v", err)
		}
		time.AfterFunc(10*time.Second, unlock)
		unlock, err = m.AwaitLock(t.Context())
		must(t, err)
		unlock()
	})
}

func TestAProgramThatWasReplacedIsHashedAgain(t *testing.T) {
	m, sum := &Machine{Root: t.TempDir(), Repairing: true}, fetch.Sum([]byte("one"))
	must(t, m.WriteFile("/program", []byte("one"), 0o755))
	before := m.IsProgram("/program", sum)
	must(t, m.WriteFile("/program", []byte("other"), 0o755))
	if !before || m.IsProgram("/program", sum) || !m.EditedBefore(time.Now().Add(time.Second), "/prog") {
		t.Errorf("it was the program: %t", before)
	}
}
