package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	goruntime "runtime"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/node/containerd"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/rollout/versions"
)

const shim = "containerd-shim-runc-v2"

// plugins are those of the CNI project, which a pin may replace. Others in their folder belong to a network's own installer.
var plugins = strings.Fields(
	"bandwidth bridge dhcp dummy firewall host-device host-local ipvlan loopback macvlan portmap ptp sbr static tap tuning vlan vrf")

// survey is what a node runs, and how.
type survey struct {
	image        store.Image
	name, server string
	// programs holds each component's files by their names.
	programs map[api.ComponentName]map[string]string
	versions map[api.ComponentName]string
}

// takeSurvey changes nothing, and reports every obstacle at once.
func takeSurvey(ctx context.Context, m *machine.Machine) (*survey, error) {
	s := &survey{
		image:    store.Image{Adopted: &store.Adoption{Programs: map[api.ComponentName]string{}}},
		programs: map[api.ComponentName]map[string]string{api.Agent: {"nodekiln-agent": "/proc/self/exe"}},
		versions: map[api.ComponentName]string{},
	}
	err := errors.Join(s.readDistro(ctx, m), s.readContainerd(ctx, m), s.readKubelet(ctx, m))
	if conflicts := versions.Conflicts(func(name api.ComponentName) string { return s.versions[name] }); conflicts != nil {
		err = errors.Join(err, exit.Refuse("%s; %s", conflicts[0].Cause, conflicts[0].Remedy))
	}
	return s, err
}

func (s *survey) readDistro(ctx context.Context, m *machine.Machine) error {
	osRelease, err := m.ReadFile("/etc/os-release")
	if err != nil {
		return fmt.Errorf("reading the distro's name: %w", err)
	}
	image := api.BootImage{Name: store.AdoptedName, Arch: api.Arch(goruntime.GOARCH)}
	image.Distro, image.Release = distros.Identify(string(osRelease))
	recipe, err := distros.For(image.Distro, image.Release, api.QEMU, image.Arch)
	if no, ok := errors.AsType[*distros.UnsupportedError](err); ok {
		return exit.Refuse("this machine's %s %w; use %s", no.Field, no, no.Supported)
	}
	s.image.BootImage = image
	if recipe.Holdable == "" {
		return nil
	}
	packages, err := m.Programs.Output(ctx, "sh", "-c", recipe.Holdable)
	s.image.Adopted.Held = strings.Fields(packages)
	return err
}

// plainPath is a PATH that needs no quotes in an environment file.
var plainPath = regexp.MustCompile(`^[\w/.:+@-]+$`)

func (s *survey) readContainerd(ctx context.Context, m *machine.Machine) error {
	service, err := findService(ctx, m, api.Containerd)
	if err != nil {
		return err
	}
	a := s.image.Adopted
	a.Containerd, a.Path, a.ConfigFile = service.Commands[0], service.path, option(service.args, "--config", "-config", "-c")
	a.Programs[api.Containerd], a.Programs[api.Runc] = service.program, service.lookUp(m, "runc")
	if a.Programs[api.Runc] == "" || service.lookUp(m, shim) == "" {
		return exit.Refuse("runc or %s is not on containerd's PATH, which is how a pin reaches pods; link it there", shim)
	}
	s.programs[api.Runc] = map[string]string{"runc": a.Programs[api.Runc]}
	s.programs[api.Containerd] = map[string]string{"containerd": service.running, shim: service.lookUp(m, shim)}
	if ctr := service.lookUp(m, "ctr"); ctr != "" {
		s.programs[api.Containerd]["ctr"] = ctr
	}
	version, errVersion := versionOf(ctx, m, service.running, "--version")
	shimVersion, errShim := versionOf(ctx, m, service.lookUp(m, shim), "-v")
	runc, errRunc := versionOf(ctx, m, a.Programs[api.Runc], "--version")
	settings, errSettings := containerd.ReadSettings(ctx, m, m.Path(service.running), a.ConfigFile)
	if err := cmp.Or(errVersion, errShim, errRunc, errSettings); err != nil {
		return err
	}
	s.versions[api.Containerd], s.versions[api.Runc] = version, runc
	s.image.Archives, a.PluginDir = []store.Archive{{Names: []string{settings.Sandbox}}}, settings.PluginDir
	s.readPlugins(ctx, m)

	errs := []error{checkHandlers(settings), checkDaemon(ctx, m)}
	if shimVersion != version {
		errs = append(errs, exit.Refuse("containerd %s runs, and %s is installed; restart it, which pods outlast", version, shimVersion))
	}
	if service.KillMode != "process" {
		errs = append(errs, exit.Refuse("containerd.service has KillMode=%s, so a restart would end every pod; set KillMode=process",
			service.KillMode))
	}
	if !plainPath.MatchString(a.Path) {
		errs = append(errs, exit.Refuse("containerd's PATH is %q; keep it to letters, digits and `/._+@-`", a.Path))
	}
	return errors.Join(errs...)
}

// checkHandlers refuses those that a pin of runc or containerd would pass by unseen.
// One with a runtime of its own, as for a GPU, stays as it is.
func checkHandlers(settings containerd.Settings) (err error) {
	for _, name := range slices.Sorted(maps.Keys(settings.Handlers)) {
		switch h := settings.Handlers[name]; {
		case h.Type == "io.containerd.runc.v1" || h.Type == "io.containerd.runtime.v1.linux":
			err = errors.Join(err, exit.Refuse("containerd's runtime %q has the retired type %s; use io.containerd.runc.v2", name, h.Type))
		case path.Base(h.Shim) == shim:
			err = errors.Join(err,
				exit.Refuse("containerd's runtime %q has runtime_path %s, so no pin would reach it; remove that", name, h.Shim))
		case path.Base(h.Options.BinaryName) == "runc" && h.Options.BinaryName != "runc":
			err = errors.Join(err, exit.Refuse("containerd's runtime %q has BinaryName %s, so no pin would reach it; remove that", name,
				h.Options.BinaryName))
		}
	}
	return err
}

func checkDaemon(ctx context.Context, m *machine.Machine) error {
	daemon, err := containerd.Connect(m)
	if err == nil {
		defer daemon.Close()
		err = daemon.Healthy(ctx)
	}
	if err != nil {
		return exit.Refuse("the agent needs containerd's CRI at %s: %w", render.Endpoint, err)
	}
	if err := containerd.CheckRestart(ctx, m); err != nil {
		return exit.Refuse("%w", err)
	}
	return nil
}

func (s *survey) readPlugins(ctx context.Context, m *machine.Machine) {
	s.programs[api.CNI], s.versions[api.CNI] = map[string]string{}, "unknown"
	for _, name := range plugins {
		if program := path.Join(s.image.Adopted.PluginDir, name); isProgram(m.Path(program)) {
			s.programs[api.CNI][name] = program
		}
	}
	if loopback := s.programs[api.CNI]["loopback"]; loopback != "" {
		out, _ := m.Programs.CombinedOutput(ctx, m.Path(loopback)) // distros build the plugins with no version
		first, _, _ := strings.Cut(out, "\n")
		s.versions[api.CNI] = cmp.Or(versions.Number(first), s.versions[api.CNI])
	}
}

func (s *survey) readKubelet(ctx context.Context, m *machine.Machine) error {
	service, err := findService(ctx, m, api.Kubelet)
	if err != nil {
		return err
	}
	s.image.Adopted.Kubelet, s.image.Adopted.Programs[api.Kubelet] = service.Commands[0], service.program
	s.programs[api.Kubelet] = map[string]string{"kubelet": service.running}
	if s.versions[api.Kubelet], err = versionOf(ctx, m, service.running, "--version"); err != nil {
		return err
	}
	if _, err := os.Stat(m.Path(kube.CAFile)); err != nil || join.Name(m) == "" {
		return exit.Refuse("the kubelet's credentials are not in %s and %s, where kubeadm has them; "+
			"replace this node with one that nodekiln joins", kube.CredentialFile, kube.CAFile)
	}
	config, err := clientcmd.BuildConfigFromFlags("", m.Path(cmp.Or(option(service.args, "--kubeconfig"), kube.KubeconfigFile)))
	if err != nil {
		return exit.Refuse("reading the kubelet's kubeconfig: %w; mend that file", err)
	}
	s.name, s.server = join.Name(m), config.Host
	if err := kubelet.Healthy(ctx, m, nil); err != nil {
		return exit.Refuse("the agent judges the kubelet at its default healthz address: %w; "+
			"mend the kubelet, or unset healthzPort and healthzBindAddress", err)
	}
	return nil
}
