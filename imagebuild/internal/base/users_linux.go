package base

import (
	"os/exec"
	"syscall"
)

// mapOwnUsers gives root a user namespace. It has no range in /etc/subuid, and needs none.
func mapOwnUsers(cmd *exec.Cmd) {
	same, attr := []syscall.SysProcIDMap{{Size: 1 << 16}}, cmd.SysProcAttr
	attr.Cloneflags, attr.UidMappings, attr.GidMappings, attr.GidMappingsEnableSetgroups = syscall.CLONE_NEWUSER, same, same, true
}
