//go:build lab

// Package boot holds the slow tests of booting each kind of disk. `make test-long GROUP=boot` runs them.
package boot

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }
