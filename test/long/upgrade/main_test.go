//go:build lab

// Package upgrade holds the slow tests of upgrades, adoption and mirrors. `make test-long GROUP=upgrade` runs them.
package upgrade

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

// fleet lets the parts of a test be methods.
type fleet struct{ *lab.Fleet }
