package nodeadm

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/nodekiln/nodekiln/api"
)

const head = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"

var ca, _, _ = cert.GenerateSelfSignedCertKey("eks", nil, nil)

var cluster = head + "spec:\n  cluster:\n    name: prod\n    apiServerEndpoint: https://eks.example\n    cidr: 10.100.0.0/16\n" +
	"    certificateAuthority: " + base64.StdEncoding.EncodeToString(ca) + "\n"

func withSpec(fields string) string { return head + "spec: {" + fields + "}\n" }

func inParts(parts ...string) string {
	text := "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"b\"\n\n--b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n"
	for _, part := range parts {
		text += "--b\nContent-Type: application/node.eks.aws\n\n" + part + "\n"
	}
	return text + "--b--\n"
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text)) // a buffer takes all
	_ = w.Close()
	return out.String()
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func read(userData string) (*api.NodeConfig, error) {
	var in Input
	documents, err := Documents([]byte(userData))
	if err == nil {
		err = in.Add(documents)
	}
	if err != nil || in.IsEmpty() {
		return nil, err
	}
	return in.NodeConfig()
}

func mustRead(t *testing.T, userData string) *api.NodeConfig {
	t.Helper()
	config, err := read(userData)
	if err != nil || config == nil {
		t.Fatalf("got %v, %v", config, err)
	}
	return config
}

func TestEveryFormGivesTheSameConfig(t *testing.T) {
	want := mustRead(t, cluster)
	if want.Cluster.CA != string(ca) || want.Cluster.Server != "https://eks.example" || want.Cluster.EKS.Name != "prod" {
		t.Fatalf("got %+v", want.Cluster)
	}
	for name, text := range map[string]string{
		"MIME": inParts(cluster), "gzip": zipped(cluster), "base64": encoded(cluster) + "\n",
		"all three":     encoded(zipped(inParts(cluster))),
		"a packed part": inParts(encoded(zipped(cluster))), "Windows": strings.ReplaceAll(inParts(cluster), "\n", "\r\n"),
		"byte order mark": "\ufeff" + cluster, "a heredoc's blank line": "\n" + inParts(cluster), "separators": "---\n" + cluster + "---\n",
		"nested": "Content-Type: multipart/mixed; boundary=outer\n\n--outer\n" + inParts(cluster) + "--outer--\n",
	} {
		if got := mustRead(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v", name, got)
		}
	}
}

func TestOtherUserDataIsNotNodeadms(t *testing.T) {
	for _, text := range []string{
		"", inParts(), "#!/bin/sh\ncat <<E\n" + cluster + "E",
		"#cloud-config\nwrite_files: [{content: " + fmt.Sprintf("%q", cluster) + "}]",
		`{"ignition": {"version": "3.3.0"}}`, "\x00\xff\xfe binary",
	} {
		if config, err := read(text); config != nil || err != nil {
			t.Errorf("%q gives %v, %v", text, config, err)
		}
	}
}

func TestPartsAreMergedAsNodeadmMerges(t *testing.T) {
	got := mustRead(t, inParts(
		withSpec(`cluster: {name: old}, featureGates: {InstanceIdNodeName: true}, containerd: {config: "[debug]\nlevel = 'warn'"},
 kubelet: {config: {maxPods: 10, clusterDNS: [10.0.0.1, 10.0.0.2], evictionHard: {memory.available: 1Gi}}, flags: [--node-labels=a=1]}`),
		cluster,
		withSpec(`cluster: {name: ""}, containerd: {config: "[debug]\nformat = 'json'"}, instance: {localStorage: {strategy: RAID0}},
 kubelet: {config: {clusterDNS: [10.0.0.3], evictionHard: {nodefs.available: 5%}, registerWithTaints: [{key: a, effect: NoExecute}]},
 flags: ['--node-labels="b=2,c="', --max-pods 20]}`),
	))
	text := fmt.Sprintln(*got.Cluster.EKS, got.Labels, got.Taints, got.Storage) + fmt.Sprintf("%s", got.Kubelet)
	const want = `{prod 10.100.0.0/16 true } map[a:1 b:2 c:] [{a  NoExecute}] {true true }
map[clusterDNS:["10.0.0.3"] evictionHard:{"memory.available":"1Gi","nodefs.available":"5%"} maxPods:20]`
	if text != want || !strings.Contains(got.Containerd.Config, "warn") || !strings.Contains(got.Containerd.Config, "json") {
		t.Errorf("got\n%s\n%s", text, got.Containerd.Config)
	}
}

func TestFlagsAndAProxyBecomeFields(t *testing.T) {
	got := mustRead(t, inParts(cluster, withSpec(`instance: {environment: {default: {https_proxy: "http://p:1", NO_PROXY: "a, .b"}}},
 kubelet: {flags: ["--register-with-taints=a=b:NoSchedule,c:NoExecute", --v=4, --node-ip=10.0.0.9, --cloud-provider=external,
 --cpu-manager-policy=static, "--allowed-unsafe-sysctls=net.a,net.b"]}`)))
	text := fmt.Sprintln(got.Taints, got.NodeIPs, got.Proxy.HTTPS, got.Proxy.NoProxy) + fmt.Sprintf("%s", got.Kubelet)
	const want = `[{a b NoSchedule} {c  NoExecute}] [10.0.0.9] http://p:1 [a .b]
map[allowedUnsafeSysctls:["net.a","net.b"] cpuManagerPolicy:"static" logging:{"verbosity":4}]`
	if text != want {
		t.Errorf("got\n%s", text)
	}
}

func TestAFieldThatCannotBeHonouredIsNamed(t *testing.T) {
	for fields, want := range map[string]string{
		"cluster: {enableOutpost: true}":                             "spec.cluster.enableOutpost",
		"cluster: {cidr: 10.100.0.1}":                                "spec.cluster.cidr",
		"cluster: {certificateAuthority: YQ==}":                      "spec.cluster.certificateAuthority",
		"cluster: {title: prod}":                                     "spec.cluster.title",
		"kubelet: {maxPodsExpression: '1'}":                          "spec.kubelet.maxPodsExpression",
		"kubelet: {flags: [--root-dir=/a]}":                          "--root-dir",
		"kubelet: {flags: [--max-pods=many]}":                        "give it a number",
		"kubelet: {flags: [--register-with-taints=a]}":               "aint",
		"kubelet: {flags: [--node-labels=kubernetes.io/role=a]}":     "--node-labels",
		"kubelet: {config: {maxPod: 1}}":                             "spec.kubelet.config.maxPod",
		"containerd: {baseRuntimeSpec: {process: {}}}":               "spec.containerd.baseRuntimeSpec",
		"containerd: {config: '['}":                                  "spec.containerd.config",
		"instance: {localStorage: {strategy: Mount}}":                "spec.instance.localStorage.strategy",
		"instance: {localStorage: {strategy: RAID0, mountPath: /a}}": "spec.instance.localStorage.mountPath",
		"instance: {environment: {kubelet: {A: b}}}":                 "spec.instance.environment.kubelet.A",
		"instance: {network: {nameservers: [10.0.0.2]}}":             "spec.instance.network",
		"featureGates: {FastImagePull: true}":                        "spec.featureGates.FastImagePull",
	} {
		if _, err := read(inParts(cluster, withSpec(fields))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", fields, want, err)
		}
	}
}

func TestDamagedUserDataIsRefused(t *testing.T) {
	deep := inParts(cluster)
	for i := range maxDepth {
		deep = fmt.Sprintf("Content-Type: multipart/mixed; boundary=%d\n\n--%[1]d\n%s--%[1]d--\n", i, deep)
	}
	for want, text := range map[string]string{
		"MIME is damaged": strings.TrimSuffix(inParts(cluster), "--b--\n"), "nested over": deep, "damaged gzip": zipped(cluster)[:40],
		"over 1 MiB": zipped(cluster + strings.Repeat("#", maxSize)), "is not YAML": cluster + "\t{",
		`of kind "Pod"`: inParts("{apiVersion: v1, kind: Pod}"), "spec.cluster.name": withSpec(""),
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func FuzzUserData(f *testing.F) {
	f.Add(inParts(cluster, withSpec("kubelet: {flags: [--v 1], config: {maxPods: 1}}")))
	f.Fuzz(func(t *testing.T, userData string) {
		if config, err := read(userData); err == nil && config != nil && config.Cluster.EKS.Name == "" {
			t.Error("a config names no cluster")
		}
	})
}
