//go:build lab

// Package long holds the slow tests of the lab. `make test-long` runs it.
package long

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }
