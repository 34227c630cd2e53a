package render

import (
	"errors"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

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
	one := []string{
		"version = 2", "sandbox_image = 'pause:1'", "bin_dir = '/opt/cni/bin'", "[plugins.'io.containerd.grpc.v1.cri'.registry]",
	}
	two := []string{"version = 3", "sandbox = 'pause:1'", "[plugins.'io.containerd.cri.v1.images'.registry]"}
	for release, wants := range map[string][]string{
		"1.6.20": one, "1.7.24": one,
		"2.0.5":      append([]string{"bin_dir = '/opt/cni/bin'"}, two...),
		"2.1.0-rc.1": append([]string{"bin_dirs = ['/opt/cni/bin']"}, two...),
		"2.3.7":      append([]string{"bin_dirs = ['/opt/cni/bin']"}, two...),
	} {
		config, err := containerdConfig(release, "pause:1", api.ContainerdSettings{Config: "[debug]\nlevel = 'warn'"})
		must(t, err)
		for _, want := range append([]string{"SystemdCgroup = true", "BinaryName = '/opt/nodekiln/current/runc'", "level = 'warn'"},
			wants...) {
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
		{
			"2.3.7", "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\nSystemdCgroup = false",
			"options.SystemdCgroup",
		},
		{"2.3.7", "[grpc]\naddress = '/run/other.sock'", "grpc.address"},
	} {
		if _, err := containerdConfig(c.release, "pause:1", api.ContainerdSettings{Config: c.config}); exit.Code(err) != exit.BadInput ||
			!strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestUsersTextStaysTextInTOML(t *testing.T) {
	const binary = "/a'\"\n[plugins]\\"
	config, err := containerdConfig("2.3.7", "pause:1",
		api.ContainerdSettings{Runtimes: map[string]api.RuntimeHandler{"odd": {Type: runcShim, Binary: binary}}})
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

func TestOverridesForBothConfigVersionsReachOnlyTheOneInUse(t *testing.T) {
	both := api.ContainerdSettings{
		Config: "[plugins.'io.containerd.grpc.v1.cri']\nmax_concurrent_downloads = 1\n[plugins.'io.containerd.cri.v1.images']\n" +
			"max_concurrent_downloads = 2",
	}
	for _, release := range []string{"1.7.24", "2.3.7"} {
		config, err := containerdConfig(release, "pause:1", both)
		must(t, err)
		if strings.Count(config, "max_concurrent_downloads") != 1 || !strings.Contains(config, "max_concurrent_downloads = "+release[:1]) {
			t.Errorf("%s gets:\n%s", release, config)
		}
	}
}

func FuzzOverridesNeverChangeOurSettings(f *testing.F) {
	f.Add("[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]\nA = [1, {b = 2}]")
	f.Add("version = '3'\nplugins = 1")
	f.Fuzz(func(t *testing.T, overrides string) {
		text, err := containerdConfig("2.3.7", "pause", api.ContainerdSettings{Config: overrides})
		if err != nil {
			return
		}
		var config struct{ Version int }
		if err := toml.Unmarshal([]byte(text), &config); err != nil || !strings.Contains(text, "version = 3\n") ||
			!strings.Contains(text, "SystemdCgroup = true") {
			t.Errorf("%v:\n%s", err, text)
		}
	})
}

func TestAPinOfThePluginsIsRefusedWhereItWouldNotTakeEffect(t *testing.T) {
	adoption := &store.Adoption{PluginDir: "/usr/lib/cni", Plugins: "found"}
	for digest, code := range map[string]int{"found": exit.Done, "pinned": exit.BadInput} {
		_, err := Adopted(store.Set{Components: map[api.ComponentName]api.Release{api.CNI: {SHA256: digest}}}, adoption)
		if exit.Code(err) != code || err != nil && !strings.Contains(err.Error(), "from /usr/lib/cni,") {
			t.Errorf("with the %s plugins: %v", digest, err)
		}
	}
}
