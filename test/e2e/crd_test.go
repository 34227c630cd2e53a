//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

var sum = "sha256: {amd64: " + strings.Repeat("a", 64) + "}"

func pin(name, version, more string) string {
	return fmt.Sprintf("components: {%s: {version: %q, %s, %s}}", name, version, sum, more)
}

func window(fields string) string { return "rollout: {windows: [{" + fields + "}]}" }

func memberOf(name string) string {
	return "members: {azure: [{subscription: 00000000-0000-0000-0000-000000000000, resourceGroup: " + name + "}]}"
}

func packages(systems ...string) string {
	return "packages: [{" + strings.Join(systems, ", sha256: "+strings.Repeat("a", 64)+"}, {") + ", sha256: " + strings.Repeat("b",
		64) + "}]"
}

const debian13 = `distro: debian, release: "13", arch: amd64`

var validSpecs = []string{
	packages(debian13, `distro: ubuntu, release: "24.04", arch: arm64, signature: YQ==`),
	memberOf(strings.Repeat("ö", 90)), `members: {aws: [{account: "111122223333", group: "web a"}]}`, pin("kubeadm", "1.34.3", ""),
	`members: {nodeLabels: {a.node-restriction.kubernetes.io/b: c, node-role.kubernetes.io/web: ""}}`,
	"", `labels: {node-role.kubernetes.io/web: "", a.example/B_c: "1.10"}`,
	"taints: [{key: a, effect: NoSchedule}, {key: a, value: b, effect: NoExecute}]",
	`members: {aws: [{account: "111122223333", role: a@b}], azure: [{subscription: 00000000-0000-0000-0000-00000000000A,
		resourceGroup: "Knöten_(1)"}]}`,
	pin("containerd", "v1.6.0", "url: 'https://[2001:db8::1]:8443/a%20b/{arch}.tgz', signature: {arm64: YQ==}"),
	pin("containerd", "1.10.0", "url: '/srv/a b'"),
	pin("cni", "0.8.6", "url: 'file:///srv/{arch}'"), pin("cni", "0.8.10", "url: 'http://{arch}.example'"), pin("agent", "1.0.0-rc.1", ""),
	pin("crun-runtime", "1.21", "url: /srv/crun"), pin("containerd", "1.7.24~ds1", ""),
	"components: {runc: {version: 1.4.1, sha256: {arm64: 'SHA256:" + strings.Repeat("A", 64) + "'}}}",
	"rollout: {canary: 0, soak: 0s, maxUnavailable: 100%, drainTimeout: 1s}", "rollout: {maxUnavailable: 3}",
	"rollout: {promote: Manual, emptyDir: Delete, allowDowngrade: true}",
	window("start: '2:00', duration: 1m, days: [Sat], timeZone: Europe/Berlin"),
}

var invalidSpecs = []string{
	packages(debian13, debian13), packages("distro: flatcar, release: stable, arch: amd64"), packages(debian13 + ", signature: 'a b'"),
	packages("distro: debian, release: trixie, arch: amd64"), "packages: [{" + debian13 + ", sha256: abc}]",
	`labels: {"not a key": a}`, `labels: {a: "not a value"}`, "labels: {a/b/c: d}", "labels: {" + strings.Repeat("a", 64) + ": b}",
	"labels: {" + api.PoolLabel + ": a}",
	"taints: [{key: 'a b', effect: NoSchedule}]", "taints: [{key: a, value: '-', effect: NoSchedule}]",
	"taints: [{key: a, effect: noschedule}]", "taints: [a=b:NoSchedule]",
	"taints: [{key: a, effect: NoSchedule}, {key: a, value: b, effect: NoSchedule}]",
	"taints: [{key: " + api.StartingTaint + ", effect: NoSchedule}]",
	"taints: [{key: nodekiln.dev/starting, effect: NoSchedule}]", "labels: {" + api.ControlPlaneLabel + `: ""}`,
	`labels: {node-role.kubernetes.io/master: ""}`,
	"members: {nodeLabels: {team: a}}", "members: {nodeLabels: {" + api.PoolLabel + ": a}}", `members: {aws: [{account: "111122223333"}]}`,
	`members: {aws: [{account: "111122223333", group: "arn:aws:autoscaling:a"}]}`,
	"members: {}", "members: {aws: []}", `members: {aws: [{account: "1", role: a}]}`,
	`members: {aws: [{account: "111122223333", role: "arn:aws:iam::1:role/a"}]}`,
	"members: {azure: [{subscription: mine, resourceGroup: a}]}", memberOf("a/b"), memberOf(strings.Repeat("a", 91)),
	pin("docker", "1.0.0", ""), pin("containerd", "1.5.18", ""), pin("cni", "0.8.5", ""), pin("runc", "1.4", ""),
	pin("runc", "1.4.1", "signature: {amd64: 'a b'}"),
	pin("runc", "1.4.1", "signature: {x86: YQ==}"), pin("runc", "1.4.1", "url: runc"), pin("runc", "1.4.1", "url: 'ftp://a/b'"),
	pin("runc", "1.4.1", "url: 'https://me:secret@a/b'"),
	pin("runc", "1.4.1", "url: 'https://a/b?sig=c'"), pin("runc", "1.4.1", "url: 'https://a/{version}'"),
	pin("runc", "1.4.1", "url: 'https://a/%zz'"), pin("runc", "1.4.1", "url: 'https://a:b/c'"),
	pin("crun-runtime", "1.21.0", ""), pin("runc", "1.21", "url: /srv/runc"), pin("crun", "1.21.0", "url: /srv/crun"),
	"components: {runc: {version: 1.4.1}}", "components: {runc: {version: 1.4.1, sha256: {}}}",
	"components: {runc: {version: 1.4.1, sha256: {amd64: abc}}}",
	"rollout: {canary: -1}", "rollout: {soak: soon}", "rollout: {soak: -1s}", "rollout: {drainTimeout: 0s}", "rollout: {drain: Sometimes}",
	"rollout: {maxUnavailable: 0}",
	"rollout: {maxUnavailable: 0%}", "rollout: {maxUnavailable: half}", "rollout: {maxUnavailable: 9999999999}", "rollout: {canaries: 1}",
	"rollout: {promote: manual}", "rollout: {emptyDir: Keep}",
	window("start: '24:00', duration: 1h"), window("start: '22:00', duration: 1s"), window("start: '22:00', duration: 1h, days: [Monday]"),
	window("start: '22:00', duration: 1h, timeZone: Europe/Atlantis"), window("start: '22:00', duration: 1h, timeZone: '+01:00'"),
}

func TestCRDRefusesWhatValidateRefuses(t *testing.T) {
	c := lab.NewCluster(t)
	// A pool that an earlier, laxer CRD has stored.
	c.Kubectl("apply", "-f", lab.Repository(t, "controller/manifests/nodekiln.dev_kilnpools.yaml")).Out(t)
	poolOf := func(name, spec string) string {
		return fmt.Sprintf("{apiVersion: nodekiln.dev/v1, kind: KilnPool, metadata: {name: %s}, spec: {%s}}", name, spec)
	}
	lab.Eventually(t, "the CRD", func() error { return c.ApplyYAML(t, poolOf("stored", invalidSpecs[0])).Err() })
	c.InstallController(t)
	try := func(spec string) (errValidate, errServer error) {
		file := lab.WriteFile(t, lab.Dir(t, "pool")+"/pool.yaml", poolOf("a", spec))
		return lab.Run("nodekiln", "validate", file).Err(), c.Kubectl("create", "--dry-run=server", "-f", file).Err()
	}
	lab.Eventually(t, "the new CRD", func() error {
		if _, err := try(invalidSpecs[0]); err == nil {
			return errors.New("the old one still serves")
		}
		return nil
	})
	for _, spec := range slices.Concat(validSpecs, invalidSpecs) {
		valid := slices.Contains(validSpecs, spec)
		if errValidate, errServer := try(spec); (errValidate == nil) != valid || (errServer == nil) != valid {
			t.Errorf("%s: want valid=%t\nvalidate: %v\nthe API server: %v", spec, valid, errValidate, errServer)
		}
	}

	c.RunController(t)
	lab.Await(t, c, "stored", "to be Invalid", func(pool *api.KilnPool) bool {
		ready := meta.FindStatusCondition(pool.Status.Conditions, api.ConditionReady)
		return ready != nil && ready.Reason == "Invalid"
	})
	c.Kubectl("patch", "kilnpool", "stored", "--type", "merge", "-p", `{"spec": {"rollout": {"canary": 2}}}`).Out(t)
}
