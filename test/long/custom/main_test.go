//go:build lab

// Package custom holds the slow tests of what a team adds to its images and nodes. `make test-long GROUP=custom` runs them.
package custom

import (
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

// newFleet returns a pool with a controller, and with no nodes yet.
func newFleet(t *testing.T) (*lab.Fleet, api.Cluster) {
	t.Helper()
	c := lab.NewCluster(t)
	c.InstallController(t) // with no node to run on
	c.RunController(t)
	f, token := &lab.Fleet{Cluster: c, Mirror: lab.NewMirror(t)}, c.PoolToken(t, "web")
	f.SetRules(t, `{"soak": "2s"}`)
	return f, token
}

func runUnder(t *testing.T, f *lab.Fleet, handler, pod, node string) {
	t.Helper()
	f.ApplyYAML(t, fmt.Sprintf("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: %[1]s}", handler)).Out(t)
	f.RunPod(t, pod, node, func(spec *corev1.PodSpec) { spec.RuntimeClassName = &handler })
}
