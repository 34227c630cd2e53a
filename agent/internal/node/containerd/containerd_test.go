package containerd

import (
	"errors"
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/runtimeconfig"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// withPrograms returns a machine that runs the test's own scripts, and has no other part.
func withPrograms(t *testing.T) *machine.Machine {
	return &machine.Machine{Root: t.TempDir(), Parts: machine.Parts{Programs: machine.HostPrograms{}}}
}

func TestMirrorsKeepTheirOrderAndSpareForeignFiles(t *testing.T) {
	m := &machine.Machine{Root: t.TempDir()}
	const ours, theirs = runtimeconfig.HostsDir + "/docker.io/hosts.toml", runtimeconfig.HostsDir + "/quay.io/hosts.toml"
	must(t, m.WriteFile(theirs, []byte("theirs"), 0o644),
		writeMirrors(m, map[string][]string{"docker.io": {"https://z.example", "https://a.example/v2/hub"}}))
	const capabilities = "capabilities = [\"pull\", \"resolve\"]\n"
	if got, _ := m.ReadFile(ours); string(got) != hostsHeader+"\n[host.\"https://z.example\"]\n"+capabilities+
		"\n[host.\"https://a.example/v2/hub\"]\n"+capabilities+"override_path = true\n" {
		t.Errorf("got:\n%s", got)
	}
	contested := map[string][]string{"quay.io": {"https://a.example"}, "docker.io": {"https://a.example"}}
	must(t, writeMirrors(m, contested))
	if got := ForeignHosts(m, contested); len(got) != 1 || got[0] != theirs {
		t.Errorf("the foreign files are %q", got)
	}
	must(t, writeMirrors(m, nil))
	dropped, _ := m.ReadFile(ours)
	if kept, _ := m.ReadFile(theirs); dropped != nil || string(kept) != "theirs" {
		t.Errorf("ours is %q, theirs %q", dropped, kept)
	}
}

func TestPluginsReplaceOnlyOurOwnCopies(t *testing.T) {
	m := &machine.Machine{Root: t.TempDir()}
	j, err := journal.Open(m)
	must(t, err, m.WriteFile(runtimeconfig.PluginDir+"/earlier", []byte("theirs"), 0o755))
	for _, digest := range []string{"old", "new"} {
		for _, plugin := range []string{"earlier", "later", "ours", "deleted"} {
			must(t, m.WriteFile(store.ComponentDir(api.CNI, digest)+"/"+plugin, []byte(digest), 0o755))
		}
	}
	must(t, installPlugins(m, j, "old"), os.WriteFile(m.Path(runtimeconfig.PluginDir+"/later"), []byte("theirs"), 0o755),
		m.Remove(runtimeconfig.PluginDir+"/deleted"), installPlugins(m, j, "new"))
	for file, want := range map[string]string{
		runtimeconfig.PluginDir + "/earlier": "theirs", runtimeconfig.PluginDir + "/later": "theirs",
		runtimeconfig.PluginDir + "/ours":             "new",
		runtimeconfig.PluginDir + "/deleted":          "new",
		store.ComponentDir(api.CNI, "old") + "/later": "old",
	} {
		if got, _ := m.ReadFile(file); string(got) != want {
			t.Errorf("%s is %q, want %q", file, got, want)
		}
	}
}

func TestSetWhoseProgramIsNotAsPinnedIsRefused(t *testing.T) {
	m := withPrograms(t)
	set := store.Set{Components: map[api.ComponentName]api.Release{api.Runc: {Version: "1.4.1", SHA256: "a"}}}
	for script, want := range map[string]int{
		"echo runc version 1.4.1+ds1": exit.Done, "echo runc version 1.4.10": exit.BadInput, "exit 127": exit.BadInput,
	} {
		must(t, m.WriteFile(set.Dir(api.Runc)+"/runc", []byte("#!/bin/sh\n"+script), 0o755))
		if err := Check(t.Context(), m, set, api.Runc, "the pool", "correct the pin"); exit.Code(err) != want {
			t.Errorf("%s: got %v", script, err)
		}
	}
}
