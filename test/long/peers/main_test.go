//go:build lab

// Package peers holds the slow tests beside other projects' programs. `make test-long GROUP=peers` runs them.
package peers

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

// fleet lets the parts of a test be methods.
type fleet struct{ *lab.Fleet }
