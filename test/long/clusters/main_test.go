//go:build lab

// Package clusters holds the slow tests of EKS, Cluster API and Helm. `make test-long GROUP=clusters` runs them.
package clusters

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

// generate returns what one of the programs in testdata makes of an input.
func generate(t *testing.T, program, input string, args ...string) string {
	t.Helper()
	cmd := lab.Command(lab.Tool(program+"/"+program), args...)
	cmd.Stdin = strings.NewReader(input)
	r := lab.Finish(cmd)
	lab.Must(t, r.Err())
	return r.Stdout
}

func awaitNode(t *testing.T, c *lab.Cluster, name string) *corev1.Node {
	t.Helper()
	return lab.Await(t, c, name, "to register", func(*corev1.Node) bool { return true })
}

func awaitPool(t *testing.T, c *lab.Cluster, name string) *corev1.Node {
	t.Helper()
	return lab.Await(t, c, name, "to be in the pool", func(n *corev1.Node) bool { return n.Labels[api.PoolLabel] == "web" })
}

// setMembers gives pool web its members, in YAML.
func setMembers(t *testing.T, c *lab.Cluster, members string) {
	t.Helper()
	c.Kubectl("patch", "kilnpool", "web", "--type", "json", "-p", "[{op: add, path: /spec/members, value: {"+members+"}}]").Out(t)
}

// withCtr serves a VM, where sudo sets the PATH.
const withCtr = "PATH=$PATH:/opt/nodekiln/current; "

// patches rolls containerd's fix out to the pool, and checks that one of its nodes keeps its containers.
func patches(t *testing.T, c *lab.Cluster, mirror lab.Mirror, node lab.Node) {
	t.Helper()
	f := &lab.Fleet{Cluster: c, Mirror: mirror}
	f.SetRules(t, `{"soak": "2s"}`)
	tasks := node.Sh(withCtr + lab.Tasks).Out(t)
	f.Start(t, lab.Patched)
	f.Wait().Out(t)
	lab.Contains(t, node.Sh(withCtr+lab.Daemon).Out(t), lab.Patched.Version)
	lab.Contains(t, squeeze(node.Sh(withCtr+lab.Tasks).Out(t)), running(tasks)...)
}

func running(tasks string) (lines []string) {
	for line := range strings.Lines(tasks) {
		if strings.Contains(line, "RUNNING") {
			lines = append(lines, squeeze(line))
		}
	}
	return lines
}

func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

// preflight returns each check as "name level", and all that was said.
func preflight(t *testing.T, c *lab.Cluster, code int, args ...string) string {
	t.Helper()
	r := c.Nodekiln(append([]string{"preflight"}, args...)...)
	if r.Code != code {
		t.Errorf("want exit code %d, got %d:\n%s%s", code, r.Code, r.Stdout, r.Stderr)
	}
	return squeeze(r.Stdout)
}
