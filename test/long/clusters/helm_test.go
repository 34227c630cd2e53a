//go:build lab

package clusters

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/cluster"
	"github.com/nodekiln/nodekiln/internal/rollout"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

const systemLabel = "node-restriction.kubernetes.io/system"

func helm(t *testing.T, args ...string) lab.Result {
	t.Helper()
	cmd := lab.Command(lab.Tool("helm/helm"), append(args, "--namespace", cluster.Namespace)...)
	cmd.Env = append(os.Environ(), "HOME="+lab.Dir(t, "helm"))
	return lab.Finish(cmd)
}

// objects returns those of a stream of YAML, in one form and order.
func objects(t *testing.T, stream string) (all []string) {
	t.Helper()
	for document := range strings.SplitSeq("\n"+stream, "\n---\n") {
		text, err := yaml.YAMLToJSON([]byte(document))
		lab.Must(t, err)
		if object := string(text); object != "null" && !strings.Contains(object, `"kind":"Namespace"`) {
			all = append(all, object)
		}
	}
	return slices.Sorted(slices.Values(all))
}

func TestHelmAndManifestsPrintTheSameObjects(t *testing.T) {
	chart, file := lab.Repository(t, "out/nodekiln-chart.tgz"), lab.Dir(t, "values")+"/values.yaml"
	helm(t, "lint", "--strict", chart).Out(t)
	for _, values := range []string{"", `
image: registry.example/controller:1
imagePullSecrets: [{name: pull}]
nodeSelector: {` + systemLabel + `: "true"}
apiServer: {host: "2001:db8::1", port: 6443}
resources: {requests: {cpu: null}, limits: {memory: 1Gi}}
cloudIdentity:
  serviceAccountAnnotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::1:role/a\n\"b: c"}
  podLabels: {azure.workload.identity/use: "true"}
  secret: mine
monitoring: {podMonitor: true, labels: {release: prometheus}}
`} {
		lab.WriteFile(t, file, values)
		byHelm := objects(t, helm(t, "template", "nodekiln", chart, "--no-hooks", "--values", file).Out(t))
		printed := objects(t, lab.Run("nodekiln", "manifests", "--values", file).Out(t))
		if len(byHelm) != len(printed) || len(printed) < 10 {
			t.Fatalf("Helm has %d objects, and `manifests` %d", len(byHelm), len(printed))
		}
		for i := range byHelm {
			if byHelm[i] != printed[i] {
				t.Errorf("Helm has\n%s\nand `manifests`\n%s", byHelm[i], printed[i])
			}
		}
	}
	lab.WriteFile(t, file, "nodeSelectors: {a: b}")
	lab.Contains(t, helm(t, "template", "nodekiln", chart, "--values", file).Stderr, "nodeSelectors")
	lab.Refused(t, lab.Run("nodekiln", "manifests", "--values", file), 2, "nodeSelectors")
}

func TestHelmOnAClusterWhoseOnlyNodesWaitForIt(t *testing.T) {
	e := lab.NewEKS(t)
	boot := func(id, group string) lab.EC2Node {
		node := launch(t, e, lab.Example(t).Disk(),
			&fakecloud.Instance{ID: id, Type: "t3.medium", Role: lab.EKSRole, Group: group, UserData: fromKarpenter(t, e, "")})
		initialize(t, e, node.Name)
		return node
	}
	system, worker, stranger := boot("i-00000001", "web-a"), boot("i-00000002", "web-a"), boot("i-00000003", "batch")
	e.Kubectl("label", "node", system.Name, systemLabel+"=true").Out(t)
	e.Kubectl("create", "namespace", cluster.Namespace).Out(t)
	e.Clouds.GrantTo(t, e.Cluster)
	// The lab has no kube-proxy, and so no kubernetes Service.
	host, port, _ := strings.Cut(strings.TrimPrefix(e.Join.Server, "https://"), ":")
	values := lab.WriteFile(t, lab.Dir(t, "values")+"/values.yaml",
		fmt.Sprintf("nodeSelector: {%s: 'true'}\napiServer: {host: %s, port: %s}\n", systemLabel, host, port))
	deploy := func(verb string, more ...string) {
		t.Helper()
		helm(t, append([]string{
			verb, "nodekiln", lab.Repository(t, "out/nodekiln-chart.tgz"), "--kubeconfig", e.Kubeconfig(), "--values", values, "--wait",
		}, more...)...).Out(t)
		e.AwaitControllers(t, 1)
	}

	deploy("install")
	e.Kubectl("apply", "-f", lab.Repository(t, "examples/lab/pool.yaml")).Out(t)
	setMembers(t, e.Cluster, inGroup)
	e.AwaitReady(t, system.Name)
	e.AwaitReady(t, worker.Name)

	deploy("upgrade", "--set", "resources.limits.memory=300Mi")
	e.Kubectl("rollout", "status", "-n", cluster.Namespace, "daemonset/nodekiln-controller").Out(t)
	lab.Contains(t, e.Kubectl("get", "pods", "-n", cluster.Namespace, "-o", "jsonpath={..limits}").Out(t), "300Mi")

	// The worker stays in its drain, and the stranger keeps its startup taint.
	e.RunPod(t, "held", worker.Name)
	e.Kubectl("label", "pod", "held", "app=held").Out(t)
	e.Kubectl("annotate", "pod", "held", "cluster-autoscaler.kubernetes.io/safe-to-evict=true").Out(t)
	e.Kubectl("create", "pdb", "held", "--selector", "app=held", "--min-available", "1").Out(t)
	e.Kubectl("label", "node", system.Name, rollout.SkipLabel+"=true").Out(t)
	e.Nodekiln("rollout", "reboot", "web", "--every-node").Out(t)
	lab.Await(t, e.Cluster, worker.Name, "to be cordoned", func(n *corev1.Node) bool { return n.Spec.Unschedulable })
	if !cluster.Starting(awaitNode(t, e.Cluster, stranger.Name)) {
		t.Error("a node of no pool has lost its startup taint")
	}

	helm(t, "uninstall", "nodekiln", "--kubeconfig", e.Kubeconfig(), "--wait").Out(t)
	for _, node := range []lab.EC2Node{system, worker, stranger} {
		if got := awaitNode(t, e.Cluster, node.Name); got.Spec.Unschedulable || cluster.Starting(got) ||
			got.Annotations[cluster.ScaleDownKey] != "" {
			t.Errorf("%s has %+v and %v", got.Name, got.Spec, got.Annotations)
		}
	}
	e.Kubectl("get", "kilnpool/web", "kilnnode/"+worker.Name).Out(t)
	const kinds = "daemonset,job,serviceaccount,clusterrole,clusterrolebinding,role,rolebinding,validatingadmissionpolicy"
	if left := e.Kubectl("get", "-A", kinds, "-o", "name").Out(t); strings.Contains(left, "nodekiln") {
		t.Errorf("it has left:\n%s", left)
	}
	lab.AwaitOutput(t, worker, lab.StatusCommand, "none; the node keeps its set")

	// Installed again, it takes its nodes back, and goes on with the drain.
	deploy("install")
	lab.Await(t, e.Cluster, worker.Name, "to be cordoned again", func(n *corev1.Node) bool {
		return n.Spec.Unschedulable && n.Annotations[cluster.ManagedKey] == "true" && n.Labels[api.PoolLabel] == "web"
	})
}
