//go:build lab

// Package machine holds the slow tests of real networks and reboots. `make test-long GROUP=machine` runs them.
package machine

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

// fleet lets the parts of a test be methods.
type fleet struct{ *lab.Fleet }
