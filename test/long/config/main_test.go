//go:build lab

// Package config holds the slow tests of changes of config. `make test-long GROUP=config` runs them.
package config

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

// fleet lets the parts of a test be methods.
type fleet struct{ *lab.Fleet }
