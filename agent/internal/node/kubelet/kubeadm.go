package kubelet

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/settings"
)

// On a node that kubeadm joins, the agent writes none of kubeadm's files, and kubeadm knows none of these.
const (
	unitDropIn   = "/etc/systemd/system/" + Unit + ".d/" + distros.KubeadmDropIn
	settingsDir  = "/etc/kubernetes/nodekiln.conf.d"
	settingsFile = settingsDir + "/50-nodekiln.conf"
	// extraFlagsFile is the administrator's, as with kubeadm's own packages.
	extraFlagsFile = "/etc/default/kubelet"
)

const kubeadmCommand = store.Current + "/kubelet --config " + ConfigFile + " --config-dir " + settingsDir +
	" --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --kubeconfig " + kube.KubeconfigFile

// PrepareForKubeadm has the unit start the kubelet as kubeadm expects.
func PrepareForKubeadm(ctx context.Context, services service.Runner, n Node) error {
	inputs, err := n.writeForKubeadm(ctx, services)
	if err != nil {
		return err
	}
	return services.Expect(ctx, Unit, inputs...)
}

// StartForKubeadm is Start for a node that kubeadm has joined.
func StartForKubeadm(ctx context.Context, services service.Runner, n Node) error {
	m := services.Machine
	inputs, err := n.writeForKubeadm(ctx, services)
	if err != nil {
		return err
	}
	if err := dropStaleManagerState(ctx, m, OverKubeadm(m, n.Set), n.Config.Sysctls); err != nil {
		return err
	}
	return services.Ensure(ctx, Unit, inputs...)
}

// writeForKubeadm returns those of the kubelet's inputs that are the agent's.
func (n Node) writeForKubeadm(ctx context.Context, services service.Runner) (inputs []string, err error) {
	m := services.Machine
	n.instance = services.Journal.Instance
	flags, providers, err := n.writeProviders(m)
	if err != nil {
		return nil, err
	}
	unit := fmt.Sprintf("[Service]\nEnvironmentFile=-%s\nExecStart=\nExecStart=%s%s $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n",
		extraFlagsFile, kubeadmCommand, flags)
	own, before := n.Set.Config[render.KubeletFile], len(m.Changes)
	err = m.WriteFile(unitDropIn, []byte(unit), 0o600)
	if len(m.Changes) > before {
		err = m.ReloadSystemd(ctx)
	}
	inputs = []string{n.Set.Components[api.Kubelet].SHA256, unit, own, providers, settings.HugePages(n.Config.Sysctls)}
	return inputs, errors.Join(err, m.WriteFile(settingsFile, []byte(own), 0o600))
}

// DropKubeadm takes PrepareForKubeadm back.
func DropKubeadm(ctx context.Context, m *machine.Machine) error {
	before := len(m.Changes)
	if err := errors.Join(m.Remove(unitDropIn), m.RemoveAll(settingsDir)); err != nil || len(m.Changes) == before {
		return err
	}
	return m.ReloadSystemd(ctx)
}

// OverKubeadm returns the settings that the kubelet ends up with: a set's, over kubeadm's.
func OverKubeadm(m *machine.Machine, set store.Set) api.KubeletSettings {
	// The kubelet names a file of kubeadm's that cannot be read.
	text, _ := m.ReadFile(ConfigFile)
	text, _ = yaml.YAMLToJSON(text)
	theirs, _ := Inherit(text)
	return settings.OverlayKubelet(theirs, render.KubeletOf(set))
}

// CheckReadsSettings refuses settings that the kubelet would never see, since it reads only one folder of them.
func CheckReadsSettings(m *machine.Machine) error {
	for _, file := range []string{flagsFile, extraFlagsFile} {
		if flags, _ := m.ReadFile(file); bytes.Contains(flags, []byte("--config-dir")) {
			return exit.Refuse("%s gives the kubelet a --config-dir, so `kubelet` would have no effect; remove one of the two", file)
		}
	}
	return nil
}
