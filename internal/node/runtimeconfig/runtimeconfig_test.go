package runtimeconfig

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/nodekiln/nodekiln/api"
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
		config, err := Render(release, "pause:1", api.ContainerdSettings{Config: "[debug]\nlevel = 'warn'"})
		must(t, err)
		for _, want := range append([]string{"SystemdCgroup = true", "BinaryName = '/opt/nodekiln/current/runc'", "level = 'warn'"},
			wants...) {
			if !strings.Contains(config, want) {
				t.Errorf("%s: want %s in:\n%s", release, want, config)
			}
		}
	}
}

const (
	inCRI     = "[plugins.'io.containerd.grpc.v1.cri'"
	inRuntime = "[plugins.'io.containerd.cri.v1.runtime'"
	inImages  = "[plugins.'io.containerd.cri.v1.images'"
)

func TestWhatWouldMisfireIsRefused(t *testing.T) {
	for _, c := range []struct{ release, config, want string }{
		{"1.7.24", inImages + "]\nuse_local_image_pull = true", "containerd 1.7.24 has no place for"},
		{"2.3.7", inCRI + ".containerd]\nno_pivot = true", "containerd 2.3.7 has no place for"},
		{"2.3.7", inCRI + "]\nenable_cid = true", "enable_cid, which containerd 2.3.7 has no place"},
		{"2.3.7", inCRI + ".registry]\nconfig_path = 'a'", "config_path, which the agent sets"},
		{"2.3.7", inCRI + ".cni]\nbin_dir = '/usr/lib/cni'", "bin_dir, which the agent sets"},
		{"1.7.24", "[plugins.cri]\nenable_cdi = true", "its full name"},
		{"2.3.7", "version = 1", "changes version"},
		{"1.7.24", inRuntime + ".containerd.runtimes.runc.options]\nSystemdCgroup = false", "options.SystemdCgroup"},
		{"2.3.7", "[grpc]\naddress = '/run/other.sock'", "grpc.address"},
		{"2.3.7", inImages + ".registry.mirrors.'docker.io']\nendpoint = ['http://a']", "use containerd.mirrors"},
		{"1.7.24", inCRI + ".registry.configs.'a.example'.tls]\ninsecure_skip_verify = true", "trustedCAs"},
		{"2.3.7", inImages + "]\nmax_concurrent_downloads = '8'", "a whole number"},
		{"2.3.7", inImages + "]\nimage_pull_progress_timeout = '5'", "a duration"},
		{"2.3.7", inCRI + ".containerd]\ndefault_runtime_name = 'nvidia'", "no such handler"},
		{"2.3.7", "disabled_plugins = ['io.containerd.grpc.v1.cri']", "no pod runs"},
	} {
		if _, err := Render(c.release, "pause:1", api.ContainerdSettings{Config: c.config}); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

// valueIn renders the layers, and returns what stands at a path under plugins.
func valueIn(t *testing.T, release, plugin, path string, layers ...api.ContainerdSettings) string {
	t.Helper()
	rendered, err := Render(release, "pause:1", layers...)
	var config table
	must(t, err, toml.Unmarshal([]byte(rendered), &config))
	return fmt.Sprint(get(config, append([]string{"plugins"}, pathIn(plugin, path)...)...))
}

func TestEachKeyThatBothLinesHaveIsCarriedEitherWay(t *testing.T) {
	samples := map[kind]any{flag: true, number: int64(7), text: "runc", duration: "5m", list: []any{"a"}, anything: "a"}
	ours := regexp.MustCompile(`config_path|sandbox_image|all_devices_allowed|options$`)
	named := func(pattern []string) []string {
		return strings.Split(strings.ReplaceAll("plugins "+strings.Join(pattern, " "), "*", "extra"), " ")
	}
	for _, k := range knownKeys() {
		if k.inOne == nil || k.inTwo == nil || len(k.inOne) == 1 || ours.MatchString(describe(k.inOne)) {
			continue
		}
		for release, paths := range map[string][2][]string{"2.3.7": {k.inOne, k.inTwo}, "1.7.24": {k.inTwo, k.inOne}} {
			written, got := table{}, table{}
			set(written, named(paths[0]), samples[k.kind])
			text, err := toml.Marshal(written)
			layer := api.ContainerdSettings{Config: string(text)}
			rendered, errRender := Render(release, "pause:1", layer)
			must(t, err, errRender, toml.Unmarshal([]byte(rendered), &got), CheckKeys(release, layer))
			if fmt.Sprint(get(got, named(paths[1])...)) != fmt.Sprint(samples[k.kind]) {
				t.Errorf("%s is not carried to %s:\n%s", describe(paths[0]), release, rendered)
			}
		}
	}
}

func TestAKeyBesideOnesForTheOtherLineIsNotDropped(t *testing.T) {
	mixed := api.ContainerdSettings{Config: "version = 2\n" + inCRI + ".containerd]\ndiscard_unpacked_layers = true\n" +
		inRuntime + ".containerd]\ndefault_runtime_name = 'runc'"}
	if got := valueIn(t, "2.3.7", imagesPlugin, "discard_unpacked_layers", mixed); got != "true" {
		t.Errorf("got %s", got)
	}
}

func TestAHandlerInTheTOMLGetsTheDefaults(t *testing.T) {
	snippet := api.ContainerdSettings{Config: inRuntime + ".containerd.runtimes.nvidia.options]\nBinaryName = '/usr/bin/wrapper'"}
	want := "map[options:map[BinaryName:/usr/bin/wrapper SystemdCgroup:true] runtime_type:io.containerd.runc.v2]"
	for release, plugin := range map[string]string{"1.7.24": criPlugin, "2.3.7": runtimePlugin} {
		if got := valueIn(t, release, plugin, "containerd.runtimes.nvidia", snippet); got != want {
			t.Errorf("%s gets %s", release, got)
		}
	}
}

func TestALaterLayerWinsWhicheverNamesEachUses(t *testing.T) {
	node := api.ContainerdSettings{
		Runtimes: map[string]api.RuntimeHandler{"box": {Type: api.RuncShim, Binary: "/bin/crun"}},
		Config:   inImages + "]\nmax_concurrent_downloads = 1\nstats_collect_period = 3",
	}
	pool := api.ContainerdSettings{
		Runtimes: map[string]api.RuntimeHandler{"box": {Type: "io.containerd.runsc.v1"}}, Config: inCRI + "]\nmax_concurrent_downloads = 2",
	}
	got := valueIn(t, "2.3.7", imagesPlugin, "max_concurrent_downloads", node, pool) + " " +
		valueIn(t, "2.3.7", imagesPlugin, "stats_collect_period", node, pool) + " " +
		valueIn(t, "2.3.7", runtimePlugin, "containerd.runtimes.box", node, pool)
	if got != "2 3 map[runtime_type:io.containerd.runsc.v1]" {
		t.Errorf("got %s", got)
	}
}

func TestTheDropInsAreImportedAfterTheUsersOwn(t *testing.T) {
	rendered, err := Render("2.3.7", "pause:1", api.ContainerdSettings{Config: "imports = ['/etc/mine.toml']"})
	one, errOne := WithImports(rendered, "/etc/containerd/conf.d/a.toml")
	must(t, err, errOne)
	if !strings.Contains(rendered, "['/etc/mine.toml', '"+DropIns+"']") ||
		!strings.Contains(one, "['/etc/mine.toml', '/etc/containerd/conf.d/a.toml']") {
		t.Errorf("got:\n%s\nand:\n%s", rendered, one)
	}
}

func TestAKeyThatWouldBeIgnoredIsNamedUnlessTheReleaseIsLaterThanWeKnow(t *testing.T) {
	for _, config := range []string{"max_concurrent_downloads = 8", inRuntime + "]\nmax_concurrent_downloads = 8"} {
		settings := api.ContainerdSettings{Config: config}
		if err := CheckKeys("2.3.7", settings); !strings.Contains(fmt.Sprint(err), "max_concurrent_downloads, which") {
			t.Errorf("%s: got %v", config, err)
		}
		must(t, CheckKeys("2.9.0", settings))
	}
}

func TestUsersTextStaysTextInTOML(t *testing.T) {
	const binary = "/a'\"\n[plugins]\\"
	config, err := Render("2.3.7", "pause:1",
		api.ContainerdSettings{Runtimes: map[string]api.RuntimeHandler{"odd": {Type: api.RuncShim, Binary: binary}}})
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
		config, err := Render(release, "pause:1", both)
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
		text, err := Render("2.3.7", "pause", api.ContainerdSettings{Config: overrides})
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
