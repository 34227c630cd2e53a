package containerd

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestConfigFitsEachReleaseLine(t *testing.T) {
	one := []string{"version = 2", "sandbox_image = 'pause:1'", "bin_dir = '/opt/cni/bin'", "[plugins.'io.containerd.grpc.v1.cri'.registry]"}
	two := []string{"version = 3", "sandbox = 'pause:1'", "[plugins.'io.containerd.cri.v1.images'.registry]"}
	for release, wants := range map[string][]string{
		"1.6.20": one, "1.7.24": one,
		"2.0.5":      append([]string{"bin_dir = '/opt/cni/bin'"}, two...),
		"2.1.0-rc.1": append([]string{"bin_dirs = ['/opt/cni/bin']"}, two...),
		"2.3.7":      append([]string{"bin_dirs = ['/opt/cni/bin']"}, two...),
	} {
		config, err := render(release, "pause:1", api.ContainerdSettings{Config: "[debug]\nlevel = 'warn'"})
		must(t, err)
		for _, want := range append([]string{"SystemdCgroup = true", "BinaryName = '/opt/nodekiln/current/runc'", "level = 'warn'"}, wants...) {
			if !strings.Contains(config, want) {
				t.Errorf("%s: want %s in:\n%s", release, want, config)
			}
		}
	}
}

func TestOverridesThatWouldMisfireAreTerminal(t *testing.T) {
	for _, c := range []struct{ release, config, want string }{
		{"1.7.24", "[plugins.'io.containerd.cri.v1.runtime']\nenable_cdi = true", "config version 2"},
		{"2.3.7", "[plugins.'io.containerd.grpc.v1.cri'.registry]\nconfig_path = 'a'", "config version 3"},
		{"1.7.24", "[plugins.cri]\nenable_cdi = true", `plugins."cri"`},
		{"2.3.7", "version = 2", "changes version"},
		{"2.3.7", "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\nSystemdCgroup = false", "options.SystemdCgroup"},
		{"2.3.7", "[grpc]\naddress = '/run/other.sock'", "grpc.address"},
	} {
		if _, err := render(c.release, "pause:1", api.ContainerdSettings{Config: c.config}); exit.Code(err) != exit.BadInput || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestUsersTextStaysTextInTOML(t *testing.T) {
	const binary = "/a'\"\n[plugins]\\"
	config, err := render("2.3.7", "pause:1", api.ContainerdSettings{Runtimes: map[string]api.RuntimeHandler{"odd": {Type: runcShim, Binary: binary}}})
	var parsed struct {
		Plugins map[string]struct {
			Containerd struct {
				Runtimes map[string]struct{ Options struct{ BinaryName string } }
			}
		}
	}
	must(t, err, toml.Unmarshal([]byte(config), &parsed))
	if got := parsed.Plugins[runtimePlugin].Containerd.Runtimes["odd"].Options.BinaryName; got != binary {
		t.Errorf("got %q", got)
	}
}

func TestMirrorsKeepTheirOrderAndSpareForeignFiles(t *testing.T) {
	m := &machine.Machine{Root: t.TempDir()}
	const ours, theirs = hostsDir + "/docker.io/hosts.toml", hostsDir + "/quay.io/hosts.toml"
	must(t, m.WriteFile(theirs, []byte("theirs"), 0o644), writeMirrors(m, map[string][]string{"docker.io": {"https://z.example", "https://a.example/v2/hub"}}))
	const capabilities = "capabilities = [\"pull\", \"resolve\"]\n"
	if got, _ := m.ReadFile(ours); string(got) != hostsHeader+"\n[host.\"https://z.example\"]\n"+capabilities+"\n[host.\"https://a.example/v2/hub\"]\n"+capabilities+"override_path = true\n" {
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
	must(t, err, m.WriteFile(cniDir+"/earlier", []byte("theirs"), 0o755))
	for _, digest := range []string{"old", "new"} {
		for _, plugin := range []string{"earlier", "later", "ours", "deleted"} {
			must(t, m.WriteFile(store.ComponentDir(api.CNI, digest)+"/"+plugin, []byte(digest), 0o755))
		}
	}
	must(t, installPlugins(m, j, "old"), os.WriteFile(m.Path(cniDir+"/later"), []byte("theirs"), 0o755), m.Remove(cniDir+"/deleted"), installPlugins(m, j, "new"))
	for file, want := range map[string]string{
		cniDir + "/earlier": "theirs", cniDir + "/later": "theirs", cniDir + "/ours": "new", cniDir + "/deleted": "new",
		store.ComponentDir(api.CNI, "old") + "/later": "old",
	} {
		if got, _ := m.ReadFile(file); string(got) != want {
			t.Errorf("%s is %q, want %q", file, got, want)
		}
	}
}

func TestSetWhoseProgramIsNotAsPinnedIsRefused(t *testing.T) {
	m := &machine.Machine{Root: t.TempDir()}
	set := store.Set{Components: map[api.ComponentName]api.Release{api.Runc: {Version: "1.4.1", SHA256: "a"}}}
	for script, want := range map[string]int{"echo runc version 1.4.1+ds1": exit.Done, "echo runc version 1.4.10": exit.BadInput, "exit 127": exit.BadInput} {
		must(t, m.WriteFile(set.Dir(api.Runc)+"/runc", []byte("#!/bin/sh\n"+script), 0o755))
		if err := Check(t.Context(), m, set, api.Runc, "the pool", "correct the pin"); exit.Code(err) != want {
			t.Errorf("%s: got %v", script, err)
		}
	}
}

func TestOverridesForBothConfigVersionsReachOnlyTheOneInUse(t *testing.T) {
	both := api.ContainerdSettings{Config: "[plugins.'io.containerd.grpc.v1.cri']\nmax_concurrent_downloads = 1\n[plugins.'io.containerd.cri.v1.images']\nmax_concurrent_downloads = 2"}
	for _, release := range []string{"1.7.24", "2.3.7"} {
		config, err := render(release, "pause:1", both)
		if must(t, err); strings.Count(config, "max_concurrent_downloads") != 1 || !strings.Contains(config, "max_concurrent_downloads = "+release[:1]) {
			t.Errorf("%s gets:\n%s", release, config)
		}
	}
}

func FuzzOverridesNeverChangeOurSettings(f *testing.F) {
	f.Add("[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\nA = [1, {b = 2}]")
	f.Add("version = '3'\nplugins = 1")
	f.Fuzz(func(t *testing.T, overrides string) {
		text, err := render("2.3.7", "pause", api.ContainerdSettings{Config: overrides})
		if err != nil {
			return
		}
		var config struct{ Version int }
		if err := toml.Unmarshal([]byte(text), &config); err != nil || !strings.Contains(text, "version = 3\n") || !strings.Contains(text, "SystemdCgroup = true") {
			t.Errorf("%v:\n%s", err, text)
		}
	})
}
