package kubelet

import (
	"fmt"
	"os"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// ConfigFile and flagsFile are where kubeadm has them.
const (
	ConfigFile = stateDir + "config.yaml"
	flagsFile  = stateDir + "kubeadm-flags.env"
)

// Settings is what the agent needs to know of the kubelet's config, whoever wrote that.
type Settings struct {
	StaticPodPath                    string          `json:"staticPodPath"`
	ShutdownGracePeriod              metav1.Duration `json:"shutdownGracePeriod"`
	ShutdownGracePeriodByPodPriority []priorityGrace `json:"shutdownGracePeriodByPodPriority"`
}

type priorityGrace struct {
	Seconds int64 `json:"shutdownGracePeriodSeconds"`
}

// Configured reports whether the kubelet has been set up before.
func Configured(m *machine.Machine) bool {
	_, err := os.Stat(m.Path(ConfigFile))
	return err == nil
}

// ReadSettings returns empty ones on a node that has no such file.
func ReadSettings(m *machine.Machine) (s Settings, err error) {
	for _, file := range []string{ConfigFile, settingsFile} {
		text, err := m.ReadFile(file)
		if err == nil {
			err = yaml.Unmarshal(text, &s)
		}
		if err != nil {
			return s, fmt.Errorf("reading %s: %w", file, err)
		}
	}
	return s, nil
}

// EndsPodsAtShutdown reports whether the kubelet's graceful node shutdown is on.
func (s Settings) EndsPodsAtShutdown() bool {
	return s.ShutdownGracePeriod.Duration > 0 ||
		slices.ContainsFunc(s.ShutdownGracePeriodByPodPriority, func(g priorityGrace) bool { return g.Seconds > 0 })
}
