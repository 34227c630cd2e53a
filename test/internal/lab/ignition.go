package lab

import "os"

// Ignite runs the stages of the real Ignition that an initramfs would, on a node that has not booted yet.
func (n *Container) Ignite(t T, config string) Result {
	t.Helper()
	dir := Dir(t, "ignition")
	var r Result
	for _, stage := range []string{"fetch", "files"} {
		cmd := Command("ignition", "-platform", "file", "-stage", stage, "-root", n.Path("/"), "-log-to-stdout",
			"-config-cache", dir+"/cache", "-state-file", dir+"/state", "-neednet", dir+"/neednet")
		cmd.Env = append(os.Environ(), "IGNITION_CONFIG_FILE="+WriteFile(t, dir+"/config.ign", config),
			"IGNITION_SYSTEM_CONFIG_DIR="+dir+"/none")
		r = Finish(cmd)
		if r.Code != 0 {
			break
		}
	}
	return r
}
