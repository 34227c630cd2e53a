//go:build !linux

package base

import (
	"os/exec"

	"github.com/nodekiln/nodekiln/internal/command/tool"
)

func mapOwnUsers(cmd *exec.Cmd) { cmd.Err = tool.RequireLinux() }
