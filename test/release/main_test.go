//go:build lab

// Package release tests what `make dist` makes, and that builds repeat. `make test-dist` and `make test-reproducible` run it.
package release

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }
