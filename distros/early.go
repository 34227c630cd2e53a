package distros

import "github.com/nodekiln/nodekiln/units/filetree"

// The marks that `nodekiln-agent early` leaves for the units of files/early.
const (
	// CloudInitHeld keeps the stages that the whole boot waits for from starting.
	CloudInitHeld = "/run/nodekiln/cloud-init-held"
	// StartsWell lasts until a boot step fails. Someone may then want to log in.
	StartsWell = "/run/nodekiln/starts-well"
)

// PriorityDropIn is our file's name among those of each service that the first pod waits for.
const PriorityDropIn = "05-nodekiln-priority.conf"

func earlyBoot() []filetree.Entry {
	const early, late, dropIn = "nodekiln-early.service", "nodekiln-cloud-init.service", ".d/05-nodekiln.conf"
	files := append(filesOf("early"),
		filetree.Link(unitDir+"sysinit.target.wants/"+early, unitDir+early),
		filetree.Link(unitDir+"multi-user.target.wants/"+late, unitDir+late),
	)
	// No release has all four.
	for _, unit := range []string{"cloud-init-main", "cloud-init-local", "cloud-init-network", "cloud-init"} {
		files = append(files,
			filetree.File(unitDir+unit+".service"+dropIn, "[Unit]\nAfter="+early+"\nConditionPathExists=!"+CloudInitHeld+"\n"))
	}
	// These only wait, so what is ordered after them keeps its place. sshd needs the host's keys, and GRUB's note of a good boot can wait.
	for _, unit := range []string{"cloud-config.target", "cloud-config.service", "cloud-final.service", "ssh.service",
		"grub-common.service"} {
		files = append(files, filetree.File(unitDir+unit+dropIn, "[Unit]\nAfter="+late+"\n"))
	}
	return append(files, bootPriorities()...)
}

// bootPriorities lets the way to the first pod go before the rest of the boot, which keeps a small machine's CPUs busy.
// When the boot has finished, systemd takes a CPU weight back only from a unit that also has an I/O weight, so each names the default.
func bootPriorities() (files []filetree.Entry) {
	const weights = "[Service]\nStartupCPUWeight=1000\nStartupIOWeight=100\n"
	for _, service := range []string{"nodekiln-early", "systemd-networkd", "systemd-networkd-wait-online", "nodekiln-up", "nodekiln-guard",
		"containerd", "kubelet"} {
		files = append(files, filetree.File(unitDir+service+".service.d/"+PriorityDropIn, weights))
	}
	return files
}
