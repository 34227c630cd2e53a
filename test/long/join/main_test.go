//go:build lab

// Package join holds the slow tests of joining a cluster. `make test-long GROUP=join` runs them.
package join

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }
