//go:build lab

// Package image holds the slow tests of building images. `make test-long GROUP=image` runs them.
package image

import (
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }
