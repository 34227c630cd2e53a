//go:build lab

package e2e

import (
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func TestTutorial(t *testing.T) { lab.NewPlayground(t).FollowTutorial(t) }
