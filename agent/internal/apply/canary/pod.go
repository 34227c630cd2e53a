package canary

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	label    = "nodekiln.dev/canary"
	interval = 250 * time.Millisecond
)

// manifestFile is empty if the kubelet runs no static pods from a folder.
func manifestFile(m *machine.Machine) (string, error) {
	settings, err := kubelet.ReadSettings(m)
	if err != nil || settings.StaticPodPath == "" {
		return "", err
	}
	if info, err := os.Stat(m.Path(settings.StaticPodPath)); err == nil && !info.IsDir() {
		return "", nil
	}
	return path.Join(settings.StaticPodPath, "nodekiln-canary.json"), nil
}

// Remove ends the pod, also one that a killed agent has left.
func Remove(m *machine.Machine) error {
	file, err := manifestFile(m)
	if file == "" {
		return err
	}
	return m.Quiet().Remove(file)
}

// manifest describes a pod that the strictest Pod Security level admits, and that asks for no CPU or memory.
func (t Test) manifest(run string) corev1.Pod {
	return corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem, Name: "nodekiln-canary-" + run, Labels: map[string]string{label: run},
		},
		Spec: corev1.PodSpec{
			TerminationGracePeriodSeconds: new(int64(1)),
			EnableServiceLinks:            new(false),
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name: "canary", Image: t.Image, ImagePullPolicy: corev1.PullIfNotPresent,
				SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot: new(true), RunAsUser: new(int64(65535)), AllowPrivilegeEscalation: new(false),
					Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
}

// runPod returns what has worked, and an error for the first thing that has not. The pod is gone by then.
func (t Test) runPod(ctx context.Context, patience time.Duration, exec bool) (worked journal.Worked, err error) {
	file, err := manifestFile(t.Machine)
	if file == "" {
		return worked, errors.Join(errors.New("the kubelet has no folder for static pods"), err)
	}
	run := rand.String(5)
	text, err := json.Marshal(t.manifest(run))
	if err == nil {
		err = t.Machine.Quiet().WriteFile(file, text, 0o600)
	}
	if err != nil {
		return worked, err
	}
	defer t.endPod(ctx, run)

	var container string
	err = retry.Poll(ctx, t.Machine.Clock, retry.Every(interval), patience, func() (bool, error) {
		container = t.runningContainer(ctx, run)
		return container != "", nil
	})
	if err != nil {
		return worked, fmt.Errorf("a pod on the pod network did not start within %s; see `kubectl get events -n kube-system`", patience)
	}
	worked.Pod = true
	for try := 0; exec && try < 3 && !worked.Exec; try++ {
		err = errors.Join(retry.Sleep(ctx, t.Machine.Clock, time.Duration(try)*time.Second), t.Daemon.Exec(ctx, container))
		worked.Exec = err == nil
	}
	return worked, err
}

// sandbox is nil unless the pod has one that is ready. containerd makes none before the CNI has given it an address.
func (t Test) sandbox(ctx context.Context, run string) *cri.PodSandbox {
	all, _ := t.Daemon.Sandboxes(ctx) // the caller asks again
	i := slices.IndexFunc(all, func(s *cri.PodSandbox) bool {
		return s.GetLabels()[label] == run && s.GetState() == cri.PodSandboxState_SANDBOX_READY
	})
	if i < 0 {
		return nil
	}
	return all[i]
}

func (t Test) runningContainer(ctx context.Context, run string) string {
	if sandbox := t.sandbox(ctx, run); sandbox != nil {
		if running, _ := t.Daemon.Containers(ctx, sandbox.GetId(), cri.ContainerState_CONTAINER_RUNNING); len(running) > 0 {
			return running[0].GetId()
		}
	}
	return ""
}

// endPod waits, so that the pod is not counted among those on an old shim.
func (t Test) endPod(ctx context.Context, run string) {
	_ = Remove(t.Machine) // the daemon tries again when it next starts
	_ = retry.Poll(ctx, t.Machine.Clock, retry.Every(interval), 30*time.Second,
		func() (bool, error) { return t.sandbox(ctx, run) == nil, nil })
}
