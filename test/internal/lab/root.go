package lab

import "os/exec"

// enterRoot uses pivot_root, since the kernel lets no process in a chroot make a user namespace.
const enterRoot = `
cd "$0"
mount --rbind . .
cd "$0"
mkdir -p work .old
mount --bind "$1" work
mount -t proc proc proc
mount --rbind /dev dev
mount --rbind /sys sys
cp --remove-destination /etc/hosts /etc/resolv.conf etc
pivot_root . .old
umount --lazy /.old
cd /work
exec env -i PATH=/usr/sbin:/usr/bin HOME=/root sh -ec "$2"
`

// InRoot prepares a script that runs as root in another system's files, with a folder of ours at /work.
func InRoot(root, work, script string) *exec.Cmd {
	return Command("unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", enterRoot, root, work, script)
}
