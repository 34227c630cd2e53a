//go:build lab

// Package node holds the slow tests of a running node and its neighbours. `make test-long GROUP=node` runs them.
package node

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }
