//go:build lab

// Package publish holds the slow tests of cloud disks, of publishing them, and of the Terraform examples.
// `make test-long GROUP=publish` runs them.
package publish

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }
