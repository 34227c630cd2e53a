package boot_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/boot/scripts"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
)

const (
	cloudStatus  = "/run/cloud-init/status.json"
	cloudConfig  = "/var/lib/cloud/instance/cloud-config.txt"
	userScript   = "/var/lib/cloud/instance/scripts/part-001"
	stillRunning = `{"v1": {"modules-final": {"errors": [], "finished": null}}}`
)

func ended(failure string) string {
	return fmt.Sprintf(`{"v1": {"modules-final": {"errors": [%q], "finished": 12.5}}}`, failure)
}

func staysOut(t *testing.T, n *fakenode.Node, wants ...string) {
	t.Helper()
	_, err := booted.Up(t, n)
	fakenode.Contains(t, fmt.Sprint(err), wants...)
	if n.Running("containerd.service") != "" {
		t.Fatal("containerd runs")
	}
}

func TestNodeWithNoScriptWaitsForNothing(t *testing.T) {
	for _, config := range []string{"write_files: []", "runcmd: [[systemctl, enable, --now, --no-block, nodekiln-install.service]]"} {
		isUp(t, booted.New(t, func(n *fakenode.Node) {
			n.Write(cloudStatus, stillRunning)
			n.Write(cloudConfig, config)
		}))
	}
}

func TestContainerdWaitsForScriptsAndCommands(t *testing.T) {
	for file, text := range map[string]string{userScript: "", cloudConfig: "runcmd: [a]", "/var/lib/cloud/scripts/per-boot/a": ""} {
		n := fakenode.New(t)
		n.Write(cloudStatus, stillRunning)
		n.Write(file, text)
		n.Write("/proc/77/cmdline", "/bin/sh\x00"+userScript)
		staysOut(t, n, "waiting for "+userScript)
		n.Write(cloudStatus, ended("('phone_home', OSError())"))
		_, err := booted.Up(t, n)
		n.Must(err)
		isUp(t, n)
	}
}

func TestScriptThatFailsOrHangsHoldsTheNodeAcrossAReboot(t *testing.T) {
	for status, want := range map[string]string{
		ended("('scripts_user', RuntimeError('Runparts: 1 failures (part-001)'))"): "failures (part-001)",
		stillRunning: "did not end",
	} {
		n := fakenode.New(t)
		n.Write(cloudStatus, status)
		n.Write(userScript, "")
		for range 4 {
			staysOut(t, n, "script")
		}
		n.Reboot()
		n.Write(cloudStatus, ended(""))
		staysOut(t, n, want, "stays out of service")
		n.Must(os.Remove(n.Path(scripts.HoldFile)))
		_, err := booted.Up(t, n)
		n.Must(err)
	}
}

func TestStorageCannotChangeUnderPods(t *testing.T) {
	n := booted.New(t)
	n.Config.Storage.LocalNVMe = true
	n.WriteConfig()
	_, err := booted.Up(t, n)
	fakenode.Contains(t, fmt.Sprint(err), "keeps its last good config", "`storage` cannot change")
}
