package update

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/artifact/fetch"
	"github.com/nodekiln/nodekiln/internal/artifact/signature"
	"github.com/nodekiln/nodekiln/internal/node/store"
)

const somaxconn = "/proc/sys/net/core/somaxconn"

// configOrder takes spec.config in YAML. Each order has an id of its own.
func (r *rig) configOrder(config string) *api.Order {
	o := r.order(api.ActionSwitch)
	o.ID = fmt.Sprint(r.updater.State().Order, "+")
	r.Must(yaml.UnmarshalStrict([]byte(config), &o.Config))
	return o
}

func (r *rig) configure(config string) {
	r.t.Helper()
	r.Must(r.carryOut(r.configOrder(config)))
}

func (r *rig) takeRestarts() (units []string) {
	for call := range strings.Lines(r.TakeCalls()) {
		if unit, found := strings.CutPrefix(strings.TrimSpace(call), "restart "); found {
			units = append(units, strings.TrimSuffix(unit, ".service"))
		}
	}
	return units
}

func TestConfigRestartsOnlyTheServiceThatReadsItAndItsRemovalUndoesIt(t *testing.T) {
	for _, c := range []struct{ config, file, want, restarts string }{
		{"sysctls: {net.core.somaxconn: 8192}", somaxconn, "8192", ""},
		{"containerd: {mirrors: {a.example: [http://b.example]}}", "/etc/containerd/certs.d/a.example/hosts.toml", "b.example", ""},
		{"kubelet: {maxPods: 200}", fakenode.KubeletConfig, "maxPods: 200", "kubelet"},
		{`containerd: {config: "debug.level = 'warn'"}`, store.Current + "/containerd.toml", "warn", "containerd"},
	} {
		r := newRig(t)
		before := r.Read(c.file)
		r.configure(c.config)
		r.expect(api.OrderDone, "", "2.3.6")
		fakenode.Contains(t, r.Read(c.file), c.want)
		if restarts := strings.Join(r.takeRestarts(), " "); restarts != c.restarts || !r.pod.Runs() {
			t.Errorf("%s restarted %q, and the pod is %+v", c.config, restarts, r.pod)
		}

		o := r.configOrder("")
		o.Drained = true // the way back to fewer pods needs that
		r.Must(r.carryOut(o))
		r.expect(api.OrderDone, "", "2.3.6")
		if after := strings.TrimSpace(r.Read(c.file)); after != strings.TrimSpace(before) {
			t.Errorf("without %s, want %q and got %q", c.config, before, after)
		}
	}
}

func TestThePoolsValueWinsOverTheNodesAndOutlastsAReboot(t *testing.T) {
	r := newRig(t)
	r.Config.Sysctls = api.Sysctls{"net.core.somaxconn": "5000"}
	r.WriteConfig()
	_, err := booted.Up(t, r.Node)
	r.Must(err)
	r.configure("{sysctls: {net.core.somaxconn: 8192}, modules: [ip_vs], kubelet: {maxPods: 200}}")
	r.Reboot()
	r.TakeCalls()
	_, err = booted.Up(t, r.Node)
	r.Must(err)
	fakenode.Contains(t, r.TakeCalls(), "modprobe ip_vs", "restart kubelet.service")
	fakenode.Contains(t, r.Read(somaxconn)+r.Read(fakenode.KubeletConfig), "8192", "maxPods: 200")
	r.configure("kubelet: {maxPods: 200}")
	fakenode.Contains(t, r.Read(somaxconn), "5000")
}

func TestTheCPUManagerChangesOnlyAfterADrainAndItsKubeletStartsBothWays(t *testing.T) {
	const static = "kubelet: {cpuManagerPolicy: static, reservedSystemCPUs: '0'}"
	r := newRig(t)
	r.configure(static)
	r.expect(api.OrderFailed, "needs a drain", "2.3.6")
	for _, step := range [][2]string{{static, "static"}, {"", "none"}} {
		o := r.configOrder(step[0])
		o.Drained = true
		r.Must(r.carryOut(o))
		r.expect(api.OrderDone, "", "2.3.6")
		if state, cost := r.Read(fakenode.CPUManagerState), r.updater.State().Cost; state != step[1] || cost != api.CostDrain {
			t.Errorf("want the state %s after a drain, got %s after %s", step[1], state, cost)
		}
	}
}

func TestAConfigThatFailsIsUndoneWithNoAPIServerAndInTheKubeletsWords(t *testing.T) {
	r := newRig(t)
	before := r.Current().ID()
	o := r.configOrder("{sysctls: {net.core.somaxconn: 8192}, kubelet: {featureGates: {" + fakenode.RemovedGate + ": true}}}")
	o.Drained, r.Cluster.IsDown = true, true
	r.Must(r.carryOut(o))
	r.expect(api.OrderRolledBack, "unrecognized feature gate", "2.3.6")
	if now := strings.TrimSpace(r.Read(somaxconn)); now != "4096" || r.Current().ID() != before {
		t.Errorf("the sysctl is %s, and the set %s", now, r.Current().ID())
	}
}

func TestAConfigThatTheNodeCannotTakeIsRefusedBeforeAnyChange(t *testing.T) {
	for config, want := range map[string]string{
		"modules: [" + fakenode.MissingModule + "]":                     "cannot be loaded",
		"sysctls: {net.core.nothing: 1}":                                "cannot be read here",
		"kubelet: {cpuManagerPolicy: static}":                           "reservedSystemCPUs",
		"kubelet: {maxPod: 200}":                                        "maxPod",
		`containerd: {config: "max_concurrent_downloads = 8"}`:          "would ignore",
		"containerd: {mirrors: {a.example: ['https://a:b@c.example']}}": "mirrors.a.example",
	} {
		r := newRig(t)
		before := r.Current().ID()
		r.configure(config)
		r.expect(api.OrderFailed, want, "2.3.6")
		if restarts := r.takeRestarts(); restarts != nil || r.Current().ID() != before {
			t.Errorf("%s restarted %v", config, restarts)
		}
	}
}

func TestWithTrustedKeysOnlyTheConfigThatWasSignedIsTaken(t *testing.T) {
	r, image := newRig(t), fakenode.Image()
	private, errPrivate := keyutil.MakeEllipticPrivateKeyPEM()
	public, errPublic := keyutil.ParsePublicKeysPEM(private)
	r.Must(errPrivate, errPublic)
	der, err := x509.MarshalPKIXPublicKey(public[0])
	image.TrustedKeys = []string{string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))}
	r.WriteImage(image)

	const config = "sysctls: {net.core.somaxconn: 8192}"
	r.configure(config)
	r.expect(api.OrderFailed, "run `nodekiln sign`", "2.3.6")
	signed, errSign := signature.Sign(string(private), fetch.Sum(r.configOrder(config).Config.Payload()))
	r.Must(err, errSign)
	r.configure("sysctls: {net.core.somaxconn: 1}\nsignature: " + signed)
	r.expect(api.OrderFailed, "run `nodekiln sign`", "2.3.6")
	r.configure(config + "\nsignature: " + signed)
	r.expect(api.OrderDone, "", "2.3.6")
}

func TestAKillAtAnyStepLeavesTheWholeOldConfigOrTheWholeNewOne(t *testing.T) {
	const config = `{sysctls: {net.core.somaxconn: 8192}, containerd: {config: "debug.level = 'warn'"}, kubelet: {maxPods: 200%s}}`
	for phase, more := range map[api.OrderPhase]string{
		api.OrderDone: "", api.OrderRolledBack: ", clusterDomain: " + fakenode.RemovedGate,
	} {
		for calls, killed := 0, true; killed; calls++ {
			t.Run(fmt.Sprint(phase, " after ", calls, " calls"), func(t *testing.T) {
				r := newRig(t)
				o := r.configOrder(fmt.Sprintf(config, more))
				killed = r.RunKilled(calls, func(m *machine.Machine) {
					u := r.newUpdater(m)
					u.SetOrder(o)
					_ = u.step(context.Background())
				})
				r.restartDaemon()
				r.Must(r.carryOut(o))
				r.expect(phase, "", "2.3.6")
				for file, mark := range map[string]string{
					somaxconn: "8192", fakenode.KubeletConfig: "maxPods: 200", store.Current + "/containerd.toml": "warn",
				} {
					if strings.Contains(r.Read(file), mark) != (phase == api.OrderDone) || !r.pod.Runs() {
						t.Errorf("the pod is %+v, and %s holds:\n%s", r.pod, file, r.Read(file))
					}
				}
			})
		}
	}
}
