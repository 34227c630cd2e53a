package api_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

const (
	digest = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"

	image = `apiVersion: nodekiln.dev/v1
kind: Image
name: worker
distro: ubuntu
release: 20.04
components:
  containerd: {version: v2.3.7}
  runc: {version: 1.4.1}
  cni: {version: 1.9.1}
  kubelet: {version: 1.34.3}
`
	node = `apiVersion: nodekiln.dev/v1
kind: NodeConfig
cluster:
  server: https://api.example:6443
  token: abcdef.0123456789abcdef
  caHash: sha256:` + digest + "\n"

	pool = "apiVersion: nodekiln.dev/v1\nkind: KilnPool\nmetadata: {name: web}\nspec:\n"
)

func parse[T api.Object](t *testing.T, text string) T {
	t.Helper()
	docs, err := api.Parse("f.yaml", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	object, ok := docs[0].Object.(T)
	if !ok {
		t.Fatalf("got a %T", docs[0].Object)
	}
	return object
}

func problems(t *testing.T, text string) api.Problems {
	t.Helper()
	_, err := api.Parse("f.yaml", strings.NewReader(text))
	found, ok := errors.AsType[api.Problems](err)
	if !ok {
		t.Fatalf("want problems, got %v", err)
	}
	return found
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestScalarsCountAsTyped(t *testing.T) {
	i := parse[*api.Image](t, image+"files: [{path: /a, content: 007, mode: 0640}]")
	equal(t, i.Release, "20.04")
	equal(t, i.Files, []api.File{{Path: "/a", Content: "007", Mode: "0640"}})
	equal(t, i.Components[api.Containerd].Version, "2.3.7")

	n := parse[*api.NodeConfig](t, node+`labels: {version: 1.10, flag: no, empty: }
taints: [a=1.10:NoSchedule, b:NoExecute, {key: c, value: true, effect: NoSchedule}]
kubelet:
  featureGates: {A: "true", B: False}
  readOnlyPort: 0
  maxPods: "50"
  failSwapOn: false
  kubeReserved: {cpu: 1}
  shutdownGracePeriod: 30s
  syncFrequency: 0
`)
	equal(t, n.Labels, map[string]string{"version": "1.10", "flag": "no", "empty": ""})
	equal(t, n.Taints, []api.Taint{
		{Key: "a", Value: "1.10", Effect: "NoSchedule"}, {Key: "b", Effect: "NoExecute"}, {Key: "c", Value: "true", Effect: "NoSchedule"},
	})
	equal(t, fmt.Sprintf("%s", n.Kubelet),
		`map[failSwapOn:false featureGates:{"A":true,"B":false} kubeReserved:{"cpu":"1"} maxPods:50 `+
			`readOnlyPort:0 shutdownGracePeriod:"30s" syncFrequency:"0"]`)

	p := parse[*api.KilnPool](t, pool+"  members: {aws: [{account: 011122223333, role: r}]}\n  rollout: {canary: 0, maxUnavailable: 3}")
	equal(t, p.Spec.Members.AWS[0].Account, "011122223333")
	equal(t, []int32{*p.Spec.Rollout.Canary, p.Spec.Rollout.MaxUnavailable.IntVal}, []int32{0, 3})
}

func TestBareDigestBelongsToTheOnlyArchitecture(t *testing.T) {
	bare := strings.Replace(image, "1.4.1}", "1.4.1, sha256: SHA256:"+strings.ToUpper(digest)+"}", 1)
	equal(t, parse[*api.Image](t, bare+"archs: [arm64]").Components[api.Runc].SHA256, api.Digests{api.ARM64: digest})
	equal(t, problems(t, bare+"archs: [amd64, arm64]")[0].Cause, "names no architecture")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := parse[*api.Image](t, image)
	for name, text := range map[string]string{
		"byte order mark": "\ufeff" + image,
		"Windows":         strings.ReplaceAll(image, "\n", "\r\n"),

		"letter case": strings.NewReplacer("ubuntu", "Ubuntu", "Image", "IMAGE", "nodekiln.dev", "NodeKiln.dev").Replace(image) +
			"archs: [AMD64]\nplatforms: [Qemu]",

		"a List":       "apiVersion: v1\nkind: List\nmetadata: {resourceVersion: ''}\nitems:\n- " + strings.ReplaceAll(image, "\n", "\n  "),
		"separators":   "---\n# nothing\n---\n" + image + "---\n",
		"empty fields": image + "packages:\nfiles: ~\n",
		"merge key":    strings.Replace(image, "runc: {version: 1.4.1}", "runc: {<<: {version: 1.0.0, url: }, version: 1.4.1}", 1),
	} {
		t.Run(name, func(t *testing.T) { equal(t, parse[*api.Image](t, text), want) })
	}
}

func TestNodeConfigAsPeopleTypeIt(t *testing.T) {
	equal(t,
		parse[*api.NodeConfig](t, node+
			"cloud: AWS\ntaints: [a:noschedule]\nrouterAdvertisements: {policy: Deny}\nproxy: {http: 'http://p', noProxy: ['a, .b']}"),
		parse[*api.NodeConfig](t,
			node+"cloud: aws\ntaints: [a:NoSchedule]\nrouterAdvertisements: {policy: deny}\nproxy: {http: 'http://p', noProxy: [a, .b]}"))
}

func TestOneRunReportsEveryProblemOnce(t *testing.T) {
	text := strings.Replace(image, "distro: ubuntu", "distro: arch", 1) + `pakages: [a]
files:
  - path: etc/motd
    mode: [1]
---
` + node + "kubelet:\n  maxPod: 1\n  maxPods: many\n"
	equal(t, problems(t, text).Error(), `f.yaml:4: distro: "arch" is not supported; use debian, flatcar or ubuntu
f.yaml:11: pakages: unknown field; did you mean "packages"?
f.yaml:13: files[0].path: "etc/motd" is not valid; write an absolute path to a file, with no `+"`..`"+`, doubled slash or control character
f.yaml:14: files[0].mode: cannot be a list; write text, in quotes if it starts with { or [
f.yaml:23: kubelet.maxPod: unknown field; did you mean "maxPods"?
f.yaml:24: kubelet.maxPods: cannot be "many"; write a whole decimal number that fits int32`)
}

func TestEachFaultNamesItsField(t *testing.T) {
	for text, want := range map[string]string{
		"": "holds no document",
		image + "files: [{path: /a, content: “text”}]":        "files[0].content: is in curly quotes",
		node + "labels: {‘team’: a}":                          "is in curly quotes, which YAML takes for part of the name",
		"a: b\nc: “d: e”":                                     "f.yaml:2: not valid YAML: the line has curly quotes",
		pool + "  rollout: {drain: never}":                    `"never" is in the wrong letter case; use Never`,
		strings.Replace(pool, "KilnPool", "kilnpool", 1):      `"kilnpool" is in the wrong letter case; use KilnPool`,
		node + "proxy: {noProxy: [a]}":                        "proxy.noProxy: has no effect without a proxy",
		node + "proxy: {https: 'http://p', noProxy: ['a$b']}": "proxy.noProxy[0]: is not a host",
		node + "nodeIPs: [IPv4, 192.0.2.7]":                   `nodeIPs[1]: "ipv4" is listed twice`,
		node + "nodeIPs: ['fe80::1']":                         "nodeIPs[0]: ",
		node + "metrics: {listen: 9100}":                      "metrics.listen: ",
		"- a":                                                 "not a mapping",
		"a: b\n\tc: d":                                        "f.yaml:2: not valid YAML: the line is indented with a tab",
		"a: b\nc:\u00a0d\ne: f":                               "f.yaml:2: not valid YAML: the line has a non-breaking space",
		"```yaml\na: b\n```":                                  "f.yaml:1: not valid YAML: the line is a Markdown fence",
		"a: b # caf\xe9\n":                                    "save the file as UTF-8",
		"a: b\nc: d: e":                                       "f.yaml:2: not valid YAML: mapping values",
		"apiVersion: v1\nkind: Image":                         "apiVersion: \"v1\" is not supported",
		"apiVersion: nodekiln.dev/v1":                         "kind: is missing; use Image, KilnNode, KilnPackageSet, KilnPool",
		image + "archive: {{ mirror }}":                       "archive: has a key that is not a name",
		image + "name: again":                                 "name: already set on line 3",
		image + "archs: [amd64, amd64]":                       "archs[1]: \"amd64\" is listed twice",
		image + "platforms: aws":                              "platforms: cannot be \"aws\"; write a list",
		image + "packages: [vim=x]":                           "packages[0]:",
		image + "packages: [vim-]":                            "packages[0]:",
		image + "images: [Not A Name]":                        "images[0]:",
		image + "trustedKeys: [key]":                          "trustedKeys[0]: is not a PEM public key",
		image + "files: [{path: /a/../b}]":                    "files[0].path:",
		image + `files: [{path: "/a\nrm"}]`:                   "files[0].path:",

		strings.Replace(image, "ubuntu", "coreos", 1):                        "distro: CoreOS Container Linux ended in 2020; use flatcar",
		strings.Replace(image, "20.04", "16.04", 1):                          "release: Ubuntu 16.04 has ended",
		strings.NewReplacer("ubuntu", "debian", "20.04", "8").Replace(image): "too old for a kubelet; use 12 or 13",

		strings.NewReplacer("ubuntu", "flatcar", "20.04", "edge/2466.99.0").Replace(image): "edge channel is discontinued; use stable",
		strings.Replace(image, "runc:", "docker:", 1):                                      "components.docker: Docker is no runtime",
		image + "runtime: docker":                                                          "runtime: Docker is no runtime",
		image + "packages: [docker.io]":                                                    "nodes run containerd",

		image + "files: [{path: /a, mode: 999}]":                             "files[0].mode:",
		image + "files: [{path: /a, content: x, source: y}]":                 "files[0].source: is set beside content",
		image + "archive: {url: 'https://me:pw@mirror.example'}":             "archive.url: holds credentials",
		strings.Replace(image, "20.04", "13", 1):                             "release: \"13\" is not supported; use 20.04, 22.04 or 24.04",
		strings.Replace(image, "1.9.1", "0.8.5", 1):                          "CVE-2020-10749",
		strings.Replace(image, "1.4.1", "1.4", 1):                            "components.runc.version:",
		strings.Replace(image, "runc:", "agent:", 1):                         "components.runc: is missing",
		strings.Replace(image, "1.4.1}", "1.4.1, url: 'a/{version}'}", 1):    "only {arch} is replaced",
		strings.Replace(node, "https", "http", 1):                            "cluster.server:",
		strings.Replace(node, "caHash", "ca", 1):                             "cluster.ca: holds no PEM",
		node + "labels: {node-role.kubernetes.io/web: ''}":                   "put it in the KilnPool",
		node + "labels: {a: 'b c'}":                                          "labels.a:",
		node + "name: " + strings.Repeat("a.", 32) + "a":                     "name: is too long",
		node + "taints: [a=b]":                                               "taints[0]: cannot be \"a=b\"; write key=value:Effect",
		node + "taints: [nodekiln.dev/starting:NoSchedule]":                  "taints[0].key: is set and lifted by nodekiln",
		node + "routerAdvertisements: {policy: deny, uplinks: [eth0]}":       "uplinks: has no effect",
		node + "kubelet: {cgroupDriver: cgroupfs}":                           "kubelet.cgroupDriver:",
		node + "kubelet: {authentication: {anonymous: {enable: true}}}":      "did you mean \"enabled\"?",
		node + "kubelet: {shutdownGracePeriod: 30}":                          "write a duration",
		node + "containerd: {mirrors: {../etc: [https://a.example]}}":        "containerd.mirrors.../etc:",
		node + "containerd: {runtimes: {kata: {type: io.a.v2, binary: /b}}}": "containerd.runtimes.kata.binary:",
		node + "containerd: {config: '[plugins'}":                            "containerd.config: is not TOML",
		node + "cloud: none\nmetadataURL: http://[fd00:ec2::254]":            "metadataURL: has no effect",
		image + "credentialProviders: {runc: {version: 1.0.0}}":              "ends in -credential-provider",

		image + "credentialProviders: {own-credential-provider: {version: 1.0.0}}":         "own-credential-provider.url: is missing",
		image + "credentialProviders: {own-credential-provider: {version: 1.0.0, url: a}}": "matchImages: is missing",

		image + "credentialProviders: {ecr-credential-provider: {version: 1.0.0, matchImages: ['https://a.example']}}": "with no scheme",
		image + "credentialProviders: {ecr-credential-provider: {version: 1.0.0, env: {A=B: c}}}":                      "env.A=B:",

		pool + "  taints: [a=b:NoSchedule]":                                    "cannot hold the short form",
		pool + "  members: {}":                                                 "spec.members: lists no one",
		pool + "  components: {runc: {version: 1.4.1}}":                        "spec.components.runc.sha256: is missing",
		pool + "  rollout: {maxUnavailable: 0%}":                               "spec.rollout.maxUnavailable:",
		pool + "  rollout: {windows: [{start: 1:00, timeZone: Mars/Olympus}]}": "spec.rollout.windows[0].timeZone:",
		strings.Replace(pool, "web", "web.example", 1):                         "metadata.name:",

		"apiVersion: nodekiln.dev/v1\nkind: KilnNode\nmetadata: {name: a}\nspec: {pool: web}": "spec.identity.key: is missing",

		"apiVersion: nodekiln.dev/v1\nkind: Lock\ndistro: debian\nrelease: 13\n" +
			"bases: [{packages: [{name: ab, path: ../a.deb}]}]": "bases[0].packages[0].path:",
	} {
		if got := problems(t, text).Error(); !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s\nfor:\n%s", want, got, text)
		}
	}
}

func TestARefusedDurationHidesNoOtherProblem(t *testing.T) {
	var fields []string
	for _, problem := range problems(t, pool+"  rollout: {windows: [{start: noon, duration: 1d}]}") {
		fields = append(fields, problem.Field)
	}
	slices.Sort(fields)
	equal(t, fields, []string{"spec.rollout.windows[0].duration", "spec.rollout.windows[0].start"})
}

func TestProblemsRepeatNoSecret(t *testing.T) {
	for _, text := range []string{
		strings.Replace(node, "abcdef.0123456789abcdef", "ABC.hunter2", 1),
		strings.Replace(node, "https://", "https://me:hunter2@", 1),
		strings.Replace(node, "  token: abcdef.0123456789abcdef", "  abcdef.hunter2hunter2hu:", 1),
		node + "pool: abcdef.hunter2hunter2hu",
		node + "proxy: {https: 'me:hunter2@proxy'}",
		node + "proxy: http://me:hunter2@proxy",
	} {
		if got := problems(t, text).Error(); strings.Contains(got, "hunter2") {
			t.Error(got)
		}
	}
}

func TestLimits(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	nested := func(depth int) string {
		return "a: " + strings.Repeat("[", depth-1) + "x" + strings.Repeat("]", depth-1)
	}
	padded := func(size int) string { return image + "#" + strings.Repeat("x", size-len(image)-1) }
	for text, want := range map[string]string{
		bomb:              "aliases expand the file past 1 MiB",
		"a: &a [*a]":      "nested over 64 deep",
		nested(65):        "nested over 64 deep",
		nested(64):        "is missing",
		padded(1<<20 + 1): "the file is over 1 MiB",
	} {
		equal(t, problems(t, text)[0].Cause, want)
	}
	parse[*api.Image](t, padded(1<<20))
}

func TestKubeletMaySet(t *testing.T) {
	for key, want := range map[string]bool{
		"team": true, "example.com/a": true, "notkubernetes.io/a": true, "kubernetes.io": true, "node.kubernetes.io/a": true,
		"topology.kubernetes.io/zone": true,
		"node-role.kubernetes.io/a":   false, "k8s.io/a": false, "kubernetes.io/role": false, api.PoolLabel: false,
	} {
		if api.KubeletMaySet(key) != want {
			t.Errorf("%s: want %t", key, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{image, node + "kubelet: {logging: {verbosity: 1}}", pool + "  rollout: {soak: 1m}", "a: &a {<<: *a}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		docs, err := api.Parse("f.yaml", strings.NewReader(text))
		found, _ := errors.AsType[api.Problems](err)
		if len(docs) == 0 && len(found) == 0 {
			t.Errorf("no document and no problem: %v", err)
		}
		for _, p := range found {
			if p.Line < 1 || p.Remedy == "" {
				t.Errorf("no line or no remedy: %+v", p)
			}
		}
	})
}
