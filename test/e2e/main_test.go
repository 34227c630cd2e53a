//go:build lab

// Package e2e tests the three programs on real parts. `make test` runs it.
package e2e

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }
