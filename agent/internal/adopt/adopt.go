// Package adopt takes over a node that another tool has joined, and gives it back. It changes none of that tool's files.
package adopt

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/boot"
	"github.com/nodekiln/nodekiln/agent/internal/node/applied"
	"github.com/nodekiln/nodekiln/agent/internal/node/guard"
	"github.com/nodekiln/nodekiln/agent/internal/node/host"
	"github.com/nodekiln/nodekiln/agent/internal/node/kubelet"
	"github.com/nodekiln/nodekiln/agent/internal/render"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/service"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/distros"
	"github.com/nodekiln/nodekiln/internal/artifact/signature"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/store"
	"github.com/nodekiln/nodekiln/internal/spec"
)

// Options are the flags of `nodekiln-agent adopt`.
type Options struct {
	Pool     string
	KeyFiles []string
	Guard    api.RouterAdvertisements
}

// patience bounds the boot steps, which would otherwise retry for ever.
const patience = 5 * time.Minute

// Run checks everything before it changes anything. If the services then do not come up, it gives the node back.
func Run(ctx context.Context, m *machine.Machine, o Options) error {
	if _, err := os.Stat(m.Path(store.ImageFile)); err == nil {
		return resume(ctx, m, o.Pool)
	}
	s, err := takeSurvey(ctx, m)
	if err != nil {
		return fmt.Errorf("nothing was changed:\n%w", err)
	}
	config, errConfig := s.config(o)
	keys, errKeys := readKeys(o.KeyFiles)
	if err := errors.Join(errConfig, errKeys); err != nil {
		return err
	}
	if err := s.checkBinding(ctx, m, o.Pool); err != nil {
		return err
	}
	// A link that the guard cannot find must show now, and not once containerd depends on it.
	dry := m.Dry()
	if err := guard.Enforce(ctx, dry, o.Guard); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	s.image.TrustedKeys = keys
	if m.DryRun {
		m.Changes = dry.Changes
	}
	if err := s.record(m, config); err != nil {
		return err
	}
	if err := takeOver(ctx, m, s.image); err != nil {
		return errors.Join(err, undo(ctx, m, s.image))
	}
	return nil
}

// resume finishes an adoption that was cut short. On any other node of that pool it changes nothing.
func resume(ctx context.Context, m *machine.Machine, pool string) error {
	image, errImage := m.Store().Image()
	config, _, errConfig := spec.LoadNodeConfig(m.Path(spec.NodeConfigPath))
	switch err := errors.Join(errImage, errConfig); {
	case err != nil:
		return err
	case config.Pool != pool && image.Adopted != nil:
		return exit.Refuse("this node was adopted into pool %s; run `nodekiln-agent release` first", config.Pool)
	case config.Pool != pool:
		return exit.Refuse("nodekiln joined this node with pool %q; drain it, run `nodekiln-agent reset`, and join it with pool %s",
			config.Pool, pool)
	case image.Adopted == nil:
		return nil
	}
	return takeOver(ctx, m, image)
}

func (s *survey) config(o Options) ([]byte, error) {
	text, err := spec.Encode(&api.NodeConfig{
		TypeMeta: metav1.TypeMeta{APIVersion: api.Version, Kind: "NodeConfig"}, Adopted: true,
		Cloud: api.CloudNone, Cluster: api.Cluster{Server: s.server}, Pool: o.Pool, RouterAdvertisements: o.Guard,
	})
	if err == nil {
		_, err = api.Parse("the NodeConfig that the flags make", bytes.NewReader(text))
	}
	return text, err
}

func readKeys(files []string) (keys []string, err error) {
	for _, file := range files {
		raw, errFile := os.ReadFile(file)
		key, errText := spec.Text(raw)
		if err := cmp.Or(errFile, errText, signature.CheckKey(key)); err != nil {
			return nil, exit.Refuse("--trusted-key %s: %w; name a PEM public key, ECDSA or RSA", file, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// checkBinding lets a dry run go before the binding, so that a whole fleet can be checked first.
func (s *survey) checkBinding(ctx context.Context, m *machine.Machine, pool string) error {
	client, err := m.AsNode(s.server)
	if err != nil {
		return err
	}
	node, err := kube.Get[corev1.Node](ctx, client, kube.Nodes+"/"+s.name)
	if err != nil {
		return fmt.Errorf("reading Node %s with the kubelet's certificate: %w; check that the kubelet reaches %s", s.name, err, s.server)
	} else if used := node.Status.NodeInfo.ContainerRuntimeVersion; !strings.HasPrefix(used, "containerd://") {
		return exit.Refuse("the kubelet uses %s; only containerd can be adopted", used)
	}
	record, err := kube.Get[api.KilnNode](ctx, client, kube.KilnNodes+"/"+s.name)
	unbound := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
	switch remedy := "run `nodekiln adopt " + s.name + " --pool " + pool + "` as an administrator first"; {
	case unbound && m.DryRun:
		slog.Warn("this node is bound to no pool yet; " + remedy)
	case unbound:
		return exit.Refuse("this node is bound to no pool; %s", remedy)
	case err != nil:
		return fmt.Errorf("reading the KilnNode: %w", err)
	case record.Spec.Pool != pool:
		return exit.Refuse("this node is bound to pool %s; name that one", record.Spec.Pool)
	}
	return nil
}

// record touches nothing that runs. The image's description comes last, and says that the rest is in place.
func (s *survey) record(m *machine.Machine, config []byte) error {
	st, set := m.Store(), store.Set{Components: map[api.ComponentName]api.Release{}}
	for _, name := range slices.Sorted(maps.Keys(s.programs)) {
		err := m.Do(strings.TrimSpace(fmt.Sprint("recorded ", name, " ", s.versions[name])), func() error {
			digest, err := st.Import(name, s.programs[name])
			set.Components[name] = api.Release{Version: s.versions[name], SHA256: digest}
			return err
		})
		if err != nil {
			return err
		}
	}
	err := m.DoQuietly(func() error {
		id, err := st.Add(set)
		if err != nil {
			return err
		}
		return errors.Join(st.Switch(id), st.Link(store.Baked, id))
	})
	if err != nil {
		return err
	}
	s.image.Adopted.Plugins = set.Components[api.CNI].SHA256
	description, err := json.MarshalIndent(s.image, "", "  ")
	if err := errors.Join(err, m.WriteFile(spec.NodeConfigPath, config, 0o600)); err != nil {
		return err
	}
	// A unit's arguments may hold a secret.
	return m.WriteFile(store.ImageFile, description, 0o600)
}

func takeOver(ctx context.Context, m *machine.Machine, image store.Image) error {
	if err := errors.Join(setPackageHold(ctx, m, image, true), host.PrepareAdopted(ctx, m, image)); err != nil {
		return err
	}
	if m.DryRun {
		m.Changed("restarted containerd.service and kubelet.service from those copies, under their pods")
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// Before containerd stops, since it then waits for this one.
	services := service.Runner{Machine: m}
	if err := services.Start(ctx, guardUnit); err != nil {
		return err
	}
	if err := moveServices(ctx, m); err != nil {
		return err
	}
	if err := boot.Up(ctx, m, m.Path(spec.NodeConfigPath)); err != nil {
		return err
	}
	return services.Start(ctx, pathUnit)
}

// moveServices sees them run from the store before the node reports, since a report brings the pool's labels and taints.
func moveServices(ctx context.Context, m *machine.Machine) error {
	unlock, err := m.AwaitLock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	config, _, errConfig := spec.LoadNodeConfig(m.Path(spec.NodeConfigPath))
	j, errJournal := journal.Open(m)
	if err := errors.Join(errConfig, errJournal); err != nil {
		return err
	}
	plan, err := apply.Stored(service.Runner{Machine: m, Journal: j}, store.Current)
	if errors.Is(err, applied.ErrNone) {
		plan, err = apply.New(service.Runner{Machine: m, Journal: j}, render.Config{Node: config})
	}
	if err == nil {
		_, err = plan.Restore(ctx) // its copies are fresh
	}
	if err != nil {
		return err
	}
	return kubelet.AwaitHealthy(ctx, m, nil)
}

// undo gives the node back even after an interrupt.
func undo(ctx context.Context, m *machine.Machine, image store.Image) error {
	if m.DryRun {
		return nil
	}
	if err := giveBack(context.WithoutCancel(ctx), m, image); err != nil {
		return fmt.Errorf("giving the node back: %w; run `nodekiln-agent release`", err)
	}
	return errors.New("the node was given back as it was")
}

// setPackageHold holds the distro's runtime packages, or lets them go. An upgrade would restart our services outside any rollout.
func setPackageHold(ctx context.Context, m *machine.Machine, image store.Image, hold bool) error {
	recipe, err := distros.For(image.Distro, image.Release, api.QEMU, image.Arch)
	if err != nil || len(image.Adopted.Held) == 0 {
		return err
	}
	command := slices.Concat(recipe.Unhold, image.Adopted.Held)
	if hold {
		command = slices.Concat(recipe.Hold, image.Adopted.Held)
	}
	return m.Do("ran "+strings.Join(command, " "), func() error {
		if _, err := m.Programs.Output(ctx, command[0], command[1:]...); err != nil {
			return fmt.Errorf("%w; wait for the package manager, and run this again", err)
		}
		return nil
	})
}
