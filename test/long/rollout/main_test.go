//go:build lab

// Package rollout holds the slow tests of rollouts. `make test-long GROUP=rollout` runs them.
package rollout

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

// fleet lets the parts of a test be methods.
type fleet struct{ *lab.Fleet }
