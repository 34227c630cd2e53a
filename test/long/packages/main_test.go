//go:build lab

// Package packages holds the slow tests of finding and patching a fault in the operating system. `make test-long GROUP=packages` runs them.
package packages

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

func newCluster(t *testing.T) *lab.Cluster {
	t.Helper()
	c := lab.NewCluster(t)
	c.AddControlPlaneNode(t, "cp")
	c.InstallController(t)
	return c
}
